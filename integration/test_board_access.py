"""Who may see the pages, from this machine and through the owner's tunnel."""

import json
import shutil
import socket
from contextlib import closing

from playwright.sync_api import expect

from integration.board_kit import phone, send
from integration.landing_kit import sh
from integration.manual import blocks
from integration.reviewing import fetch, runs
from integration.sandbox import THREADLINE, tool, until
from integration.tunnel import PushService, Tunnel

PHONE = "docs/guides/phone.md"


def test_only_the_token_from_this_host_and_origin_opens_it(world):
    world.agent("command")
    url = world.client.ui()
    origin, token = url[: url.index("/ui/")], url.split("/")[4]
    status, _, headers = fetch(url)
    assert (status, "default-src 'none'" in headers["Content-Security-Policy"]) == (200, True)
    assert "unsafe" not in headers["Content-Security-Policy"] and "Set-Cookie" not in headers
    assert fetch(url, Host="localhost:9000")[0] == 200, "as through ssh -L"
    message = {"target": "bot", "text": "hello"}
    for page, body in (
        ("", None),
        ("live", None),
        ("static/base.css", None),
        ("v1/messages", message),
    ):
        assert fetch(url.replace(token, token[:-1] + "%C3%A9") + page, body)[0] == 403
        assert fetch(url + page, body, Host="127.0.0.1.example.com")[0] == 403
        for other in ("http://127.0.0.1:1", "https://example.com", "null"):
            assert fetch(url + page, body, Origin=other)[0] == 403
    assert world.client.threads() == []
    assert fetch(f"{url}v1/messages", message, Origin=origin)[0] == 200
    assert fetch(f"{url}v1/daemon/stop", {})[0] == fetch(f"{url}static/..%2Fauth.py")[0] == 403
    assert token not in (world.home / "daemon.log").read_text()


def test_a_new_token_or_a_new_port_shuts_out_the_old_url(world, tab):
    tab.open(first := world.client.ui())
    second = world.json("ui", "--no-open", "--new-token")["url"]
    tab.shows("#offline", "Get one with: threadline ui")
    tab.open("about:blank")
    tab.problems.clear()
    assert (fetch(first)[0], fetch(second)[0]) == (403, 200)
    world.client.stop_daemon()
    with socket.create_server(("127.0.0.1", int((world.home / "port").read_text()))):
        assert world.client.ui().split("/")[4] != second.split("/")[4]


def test_a_session_can_get_neither_the_page_nor_a_review(world):
    commands = (f"{THREADLINE} {words} --no-open --json >> said" for words in ("ui", "review demo"))
    world.ask(runs(world, "; ".join(commands)))
    said = map(json.loads, (world.folder / "said").read_text().splitlines())
    assert [one["error"]["code"] for one in said] == ["owner_only"] * 2


def test_the_host_of_ui_url_is_accepted_only_while_it_is_set_and_only_with_the_token(world):
    world.agent("command")
    url, host, origin = world.client.ui(), "me.example.net", "https://me.example.net"
    message, token = {"target": "bot", "text": "hello"}, url.split("/")[4]
    assert world.json("ui", "--no-open")["public_url"] is None
    status, why, _ = fetch(url, Host=host)
    assert (status, "ui.url" in why, fetch(url, Origin=origin)[0]) == (403, True, 403)

    world.configure('[ui]\nurl = "HTTPS://Me.Example.net:443/"')
    assert fetch(url, Host=host)[0] == fetch(url, Host=f"{host.upper()}:443")[0] == 200
    assert fetch(url, Origin=origin)[0] == 200, "as through a proxy that rewrites Host"
    assert fetch(url.replace(token, "x" * len(token)), Host=host)[0] == 403
    for other in (f"{host}:8443", f"{host}.example.com", f"x{host}"):
        assert fetch(url, Host=other)[0] == 403
    for other in (f"http://{host}", "https://example.com", "null"):
        assert fetch(f"{url}v1/messages", message, Host=host, Origin=other)[0] == 403
    assert world.client.threads() == []
    assert world.json("ui", "--no-open")["public_url"] == f"{origin}/ui/{token}/"
    assert f"{origin}/ui/{token}/" in world.cli("ui", "--no-open").stderr

    world.configure("")
    assert fetch(url, Host=host)[0] == 403


def test_the_manuals_push_leads_a_phone_through_a_tunnel_to_the_approval(world, chromium):
    print_url, save_token, new_token = blocks(PHONE)
    port = int((url := sh(world, print_url).strip()).split("/")[2].partition(":")[2])
    with closing(Tunnel(port, world.root)) as tunnel, closing(PushService()) as pushes:
        config = "\n".join(blocks(PHONE, "toml"))
        config = config.replace("https://laptop.example.net", tunnel.url)
        world.configure(config.replace("https://ntfy.example.net", pushes.url))
        world.add_script("curl", f'exec {shutil.which("curl")} "$@"')
        sh(world, save_token.replace("TOKEN", "secret"))
        message = world.send(tool("Bash", command="sh -c 'touch one'") + "[[say Done]]")
        headers, text = until(lambda: pushes.received and pushes.received[0], "a push")
        assert "touch one" in text and headers["Authorization"] == "Bearer secret"

        with phone(chromium, ignore_https_errors=True) as tab:
            tab.open(headers["Click"])
            assert tab.page.url.startswith(f"{tunnel.url}/ui/")
            tab.click("Approve")
            assert world.final(message)["reply"] == "Done"
            send(tab, "MK-a")
            tab.shows(".reply", "seen: MK-a")
            world.kill_daemon()
            expect(tab("#offline")).to_contain_text("isn't answering")

    renewed = world.run("sh", "-ec", new_token)
    assert (fetch(renewed.stdout.strip())[0], fetch(url)[0]) == (200, 403)
    assert "The next notification has the new URL" in renewed.stderr
