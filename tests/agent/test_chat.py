"""`cell agent chat` at a terminal."""

import os
import pty
import signal
from threading import Event

import pytest

from scripted import Stalling, Status, call, results


class Terminal:
    def __init__(self, agent):
        leader, follower = pty.openpty()
        self.child = agent.start("agent", "chat", stdin=follower, stdout=follower, stderr=follower)
        os.close(follower)
        self.screen = open(leader, "r+b", buffering=0)  # noqa: SIM115

    def type(self, keys):
        self.screen.write(keys.encode())

    def press_ctrl_c(self):
        self.child.send_signal(signal.SIGINT)

    def expect(self, *texts):
        for text in texts:
            shown = b""
            while text.encode() not in shown:
                shown += self.screen.read(1)


@pytest.fixture
def chat(agent):
    terminal = Terminal(agent)
    with terminal.screen:
        terminal.expect("> ")
        yield terminal
        terminal.type("\x04")
        assert terminal.child.wait() == 0


@pytest.mark.soak
def test_ctrl_c_interrupts_an_answer_and_an_approval_shows_a_diff(agent, model, chat):
    agent.write("a", "one\n")
    model.script = [Stalling("Thinking hard "), call("edit_file", path="a", old="one", new="two"), "Edited."]
    chat.type("think\n")
    chat.expect("Thinking hard")
    chat.press_ctrl_c()
    chat.expect("interrupted", "> ")
    chat.type("edit\n")
    chat.expect("-one", "+two", "[a]lways")
    chat.type("a\n")
    chat.expect("Edited.", "> ")
    assert (agent.directory / "a").read_text() == "two\n"


def test_what_was_typed_early_approves_nothing_and_ctrl_c_denies(agent, model, chat):
    asked, typed = Event(), Event()

    def script(request):
        asked.set()
        typed.wait()
        return "Fine." if results(request) else call("write_file", path="a", content="")

    model.script = script
    chat.type("write\n")
    asked.wait()
    chat.type("yes\n")
    chat.expect("yes\r\n")
    typed.set()
    chat.expect("[l]ater")
    chat.type("what?\n")
    chat.expect("[l]ater")
    chat.press_ctrl_c()
    chat.expect("interrupted", "> ")
    chat.type("go on\n")
    chat.expect("Fine.", "> ")
    assert "interrupted" in results(model.requests[-1])[0] and not (agent.directory / "a").exists()


def test_a_stalled_turn_can_be_tried_again_or_given_up(model, chat):
    model.script = [Status(401), Status(403), "Hello."]
    chat.type("first\n")
    chat.expect("401", "[g]ive")
    chat.type("t\n")
    chat.expect("403", "[g]ive")
    chat.type("g\n")
    chat.expect("given up", "> ")
    chat.type("second\n")
    chat.expect("Hello.", "> ")
    assert len(model.requests) == 3
