"""The owner's Codex configuration holds below `full`, in worktrees and in side calls."""

from contextlib import closing

from integration import codex
from integration.model_server import ModelServer
from integration.sandbox import KEY, call, until
from integration.test_codex import files
from integration.test_settings import ended_captures, remember, sent, write

PROFILE = """
default_permissions = "mine"
permissions.mine.extends = ":workspace"
"""


def read(path):
    return files("read", path=path)


def trusting(world):
    return f'projects."{world.folder}".trust_level = "trusted"\n'


def test_paths_that_codexs_own_settings_close_stay_closed_below_full(world):
    world.agent("codex", access="edit")
    own = f"""
        permissions.mine.filesystem."{world.folder}/payroll.csv" = "deny"
        permissions.mine.filesystem.":workspace_roots" = {{"**/*.pem" = "deny", docs = "read"}}
    """
    codex.configure(world, PROFILE + trusting(world) + own)
    project = 'permissions.mine.filesystem.":workspace_roots"."AGENTS.md" = "deny"'
    write(world.folder / ".codex/config.toml", project)
    private = ["payroll.csv", "keys/a.pem", "AGENTS.md"]
    for name in private:
        write(world.folder / name, "PRIVATE")
    write(world.folder / "docs/open.md", "PUBLIC")
    task = "".join(map(read, ["docs/open.md", *private]))
    task += files("grep", pattern="P")
    world.ask(task + codex.write("docs/new.md") + codex.write("new.txt"))
    assert "PUBLIC" in sent(world.model) and "PRIVATE" not in sent(world.model)
    assert (world.folder / "new.txt").exists() and not (world.folder / "docs/new.md").exists()


def test_a_lowered_thread_keeps_the_limits_of_a_folder_that_the_agents_arguments_trust(world):
    world.agent("codex", args=["-c", f'projects={{"{world.folder}"={{trust_level="trusted"}}}}'])
    denied = 'permissions.mine.filesystem.":workspace_roots"."payroll.csv" = "deny"'
    write(world.folder / ".codex/config.toml", PROFILE + denied)
    write(world.folder / "payroll.csv", "PRIVATE")
    write(world.folder / "open.md", "PUBLIC")
    world.client.add_agent("reader", world.folder, access="read")
    world.client.send("reader", call("send", to="bot", text=read("payroll.csv") + read("open.md")))
    until(lambda: "PUBLIC" in sent(world.model), "the open file to be read")
    assert "PRIVATE" not in sent(world.model)


def test_a_read_only_setting_holds_with_edit_access_even_if_the_session_was_warm(world):
    world.agent("codex", access="edit")
    world.ask(codex.write("before.txt"))
    codex.configure(world, 'sandbox_mode = "read-only"')
    world.ask(codex.write("after.txt"))
    assert [path.name for path in world.folder.glob("*.txt")] == ["before.txt"]


def test_the_sources_denied_paths_hold_in_a_worktree_with_full_access(world):
    world.agent("codex")
    own = f'permissions.mine.filesystem."{world.folder}/payroll.csv" = "deny"'
    codex.configure(world, PROFILE + trusting(world) + own)
    project = 'permissions.mine.filesystem.":workspace_roots"."notes.txt" = "deny"'
    write(world.folder / ".codex/config.toml", project)
    texts = {
        "payroll.csv": "PRIVATE",
        "notes.txt": "PRIVATE",
        "a": "PUBLIC",
        ".gitignore": ".codex",
    }
    for name, text in texts.items():
        write(world.folder / name, text)
    world.git("init", "-q")
    world.git("add", ".")
    world.git("commit", "-qm", "start")
    task = codex.run("cat a payroll.csv notes.txt")
    world.final(world.client.send("bot", task, worktree=True)["id"])
    assert "PUBLIC" in sent(world.model) and "PRIVATE" not in sent(world.model)


def test_an_agents_own_provider_gets_its_lowered_threads_and_claude_gets_no_capture(world):
    remember(world)
    with closing(ModelServer()) as gateway:
        provider = f'{{name="own",base_url="{gateway.url}/v1",experimental_bearer_token="{KEY}"}}'
        args = ["-c", f"model_providers.own={provider}", "--config=model_provider=own"]
        world.agent("codex", args=args)
        world.ask("MK-full")
        (capture,) = ended_captures(world, 1)
        assert (capture["state"], sent(world.model)) == ("skipped", "[]")
        world.configure("")
        world.client.add_agent("reader", world.folder, access="read")
        world.client.send("reader", call("send", to="bot", text="MK-lowered"))
        until(lambda: "MK-lowered" in sent(gateway), "the lowered thread's request")
        assert "You have no shell" in sent(gateway)


def test_a_wrapper_chooses_codexs_home_and_its_banner_is_not_the_version(world):
    world.agent("codex", access="read")
    codex.configure(world, PROFILE + 'permissions.mine.filesystem.":workspace_roots".a = "deny"')
    home = codex.home(world).rename(world.folder / "work-home")
    world.wrap("codex", f'echo "nvm 0.39.7"\nCODEX_HOME={home} {codex.PROGRAM} "$@"')
    write(world.folder / "a", "PRIVATE")
    write(world.folder / "b", "PUBLIC")
    world.ask(read("a") + read("b") + read("work-home/config.toml"))
    assert "PUBLIC" in sent(world.model)
    assert "PRIVATE" not in sent(world.model) and KEY not in sent(world.model)
    assert f"with its settings in {home}" in world.cli("doctor").stdout
