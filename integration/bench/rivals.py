"""The baselines that are servers: `python -m integration.bench.rivals NAME PORT FOLDER`."""

import sys


def bare(port, folder):
    from aiohttp import web

    from threadline.relay import protocol

    async def take(request):
        return web.json_response({"size": len(await request.read())})

    async def check(request):
        proof = request.headers["Authorization"]
        protocol.signer(proof, request.method, request.path, await request.read())
        return web.json_response({})

    app = web.Application()
    app.router.add_post("/", take)
    app.router.add_post("/v1/{rest:.*}", check)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None)


def sdk(port, folder):
    import uvicorn
    from a2a import helpers, types
    from a2a.server import request_handlers, routes, tasks
    from sqlalchemy.ext.asyncio import create_async_engine
    from starlette.applications import Starlette

    class Echo:
        async def execute(self, context, queue):
            await queue.enqueue_event(helpers.new_task_from_user_message(context.message))
            task = tasks.TaskUpdater(queue, context.task_id, context.context_id)
            await task.add_artifact([helpers.new_text_part(context.get_user_input())])
            await task.complete()

    url = f"sqlite+aiosqlite:///{folder}/tasks.db"
    store = tasks.DatabaseTaskStore(create_async_engine(url, connect_args={"timeout": 60}))
    handler = request_handlers.DefaultRequestHandler(Echo(), store, types.AgentCard(name="echo"))
    app = Starlette(routes=routes.create_jsonrpc_routes(handler, "/"))
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="critical")


if __name__ == "__main__":
    {"bare": bare, "sdk": sdk}[sys.argv[1]](int(sys.argv[2]), sys.argv[3])
