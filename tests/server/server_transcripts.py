"""Transcripts of sessions with rcssserver, and a mock server that replays them on loopback.

A transcript has one line per message: the client's index, > (to the server) or < (from it), and the
text. A blank line separates the sessions of a shoot-out. After a change to the clients' messages,
record them again with rcssserver on PATH:

    python tests/server/server_transcripts.py record "A TEAM'S TAKER COMMAND" "ITS GOALIE COMMAND"
"""

import json
import lzma
import os
import re
import socket
import sys
import time
from itertools import groupby
from pathlib import Path

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "server"
# The thesis preset keeps the transcripts independent of the values of the fitted presets.
MATCH = {
    "shooter": "near(distance=12)",
    "preset": "thesis",
    "settings": {"start.ball_x": [32, 42], "start.ball_y": [-15, 15]},
    "episodes": 8,
}
PENALTY_SETTINGS = {
    **{"shoot_out": True, "time_limit": 15, "start.ball_x": 10, "start.ball_y": 0},
    **{"start.keeper_x": 38.6, "start.keeper_y": 0, "keeper.leaves_area": True},
    **{"keeper.kick_radius": 1.085, "keeper.catch_interval": 0.1, "keeper.tackle_threshold": 0.8},
    "keeper.moves_by_cycle": True,
}
SHOOT_OUT = {"keeper": "guard(depth=16)", "preset": "thesis", "settings": PENALTY_SETTINGS}
RECORDED_RESPONSE = r"\((init|think|see_global|server_param|hear|ok (?!move|recover))"


def read_sessions(name):
    """Return the sessions of transcript `name`, as lists of (client index, direction, text)."""
    text = lzma.decompress((DATA_DIRECTORY / f"{name}.txt.xz").read_bytes()).decode()
    sessions = (re.findall(r"(?m)^(\d+)([<>])(.*)", session) for session in text.split("\n\n"))
    return [[(int(client), *rest) for client, *rest in session] for session in sessions]


def replay_transcript(name, session_index, *options):
    """Act as the server, and exit with an error at the first message that differs.

    TRANSCRIPT_FRACTION truncates the transcript. After its end the mock exits with the message in
    TRANSCRIPT_ERROR if that is set, and otherwise stops responding.
    """
    port = int(re.search(r"server::port=(\d+)", " ".join(options))[1])
    listeners, clients = [bind_socket(port + 1), bind_socket(port)], {}
    events = read_sessions(name)[int(session_index)]
    events = events[: int(len(events) * float(os.environ.get("TRANSCRIPT_FRACTION", 1)))]
    for direction, group in groupby(events, lambda event: event[1]):
        # Like the real server, the mock sends to the trainer last.
        for client, _, text in sorted(group, key=lambda event: direction == "<" and event[0] == 0):
            datagram = f"{text}\0".encode()
            if direction == "<":
                clients[client].send(datagram)
            elif client not in clients:
                while (handshake := listeners[client > 0].recvfrom(8192))[0] != datagram:
                    pass
                clients[client] = bind_socket(0)
                clients[client].connect(handshake[1])
            elif (received := clients[client].recv(8192)) != datagram:
                sys.exit(f"Expected {datagram} from client {client}, got {received}.")
    if error_message := os.environ.get("TRANSCRIPT_ERROR"):
        sys.exit(error_message)
    time.sleep(60)


def bind_socket(port):
    udp_socket = socket.socket(type=socket.SOCK_DGRAM)
    udp_socket.bind(("127.0.0.1", port))
    udp_socket.settimeout(60)
    return udp_socket


def record_transcripts(taker, goalie):
    """Play each match in the real server, and overwrite the transcripts."""
    import soccer
    from soccer.server.connection import Connection

    def wrap_method(method):
        def record_call(connection, *arguments):
            if arguments[:1] == ("(init (version 18))",) and connections:
                connections.clear()
                lines.append("")
            if connection not in connections:
                connections.append(connection)
            response, client = method(connection, *arguments), connections.index(connection)
            lines.extend(f"{client}>{text}" for text in arguments[:1])
            is_sight = response and response.startswith(("(see ", "(sense_body"))
            if is_sight and "exact_state" not in keywords:
                # Of `sense_body`, only these fields are used.
                response = re.sub(r"\(kick \d+\).*(?=\(collision)", "", response)
                lines.append(f"{client}<{response}")
            elif response and re.match(RECORDED_RESPONSE, response):
                lines.append(f"{client}<{response}")
            return response

        return record_call

    for name in ("send_handshake", "send_message", "receive_message"):
        setattr(Connection, name, wrap_method(getattr(Connection, name)))
    matches = {
        "keeper": MATCH | {"keeper": "intercept", "exact_state": True},
        "goalie": MATCH | {"goalie": goalie},
        "taker": SHOOT_OUT | {"taker": taker, "episodes": 6},
        "penalties": SHOOT_OUT | {"shooter": "near(distance=24)", "episodes": 2},
    }
    outcomes = {}
    for name, keywords in matches.items():
        connections, lines = [], []
        outcomes[name] = list(soccer.play_in_server(**keywords).episodes.outcome)
        (DATA_DIRECTORY / f"{name}.txt.xz").write_bytes(lzma.compress("\n".join(lines).encode()))
    (DATA_DIRECTORY / "outcomes.json").write_text(f"{json.dumps(outcomes)}\n")


if __name__ == "__main__":
    {"record": record_transcripts, "replay": replay_transcript}[sys.argv[1]](*sys.argv[2:])
