"""Real parts for tests and benchmarks: a broker, a listener, the service as a process, and a small simulated plant."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import paho.mqtt.client as mqtt
from scipy.signal import lfilter

from outfall.times import Clock
from outfall_training.embedded import free_port
from outfall_training.tables import write_csv
from tests.programs import need_program

OUTFALL = [sys.executable, "-m", "outfall"]
PATIENCE_S = 60  # only a failing test waits this long

SENSORS = ["ph", "nh4", "flow", "cond"]
STEP_S = 0.1
SITE = """
name = "works"
step = "100ms"

[broker]
url = "mqtt://127.0.0.1:{port}"
{broker}
{sensors}
[tags.cod]
topic = "plant/lab/cod"
lab_delay = "1s"
lab_every = "1d"

[predictions.cod_now]
target = "cod"
inputs = ["ph", "nh4", "flow"]

[detectors.outlet]
inputs = ["ph", "nh4", "cond"]

[limits.flow_permit]
of = "flow"
max = 150
{extra}
"""


def outfall(*arguments, ok=True, **options):
    done = subprocess.run([*OUTFALL, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert ok in (None, done.returncode == 0), done.stdout + done.stderr
    return done


def wait_until(holds, what="the condition", seconds=PATIENCE_S):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


def write_site(path, port=1883, broker="", extra=""):
    """The simulated plant's site file. `broker` goes in that table, and `extra` at the end."""
    sensors = "".join(f'[tags.{n}]\ntopic = "plant/frame"\nfield = "{n}"\nstale_after = "3s"\n' for n in SENSORS)
    path.write_text(SITE.format(port=port, broker=broker, sensors=sensors, extra=extra))
    return path


def simulate(steps, seed=0, start_ms=1_767_225_600_000):
    """Columns of a plant whose sensors wander around 100, with a lab result every 20 steps."""
    random = np.random.default_rng(seed)
    sensors = (100 + lfilter([1], [1, -0.95], random.normal(0, 0.3, (len(SENSORS), steps)))).round(3)
    cod = (50 + 3 * (sensors[1] - 100) - 2 * (sensors[2] - 100) + random.normal(0, 0.3, steps)).round(2)
    cod[np.arange(steps) % 20 > 0] = np.nan
    return {"time": start_ms + 100 * np.arange(steps), **dict(zip(SENSORS, sensors, strict=True)), "cod": cod}


def troubled_plant():
    """The day after `simulate`'s: an event, a dead probe, a breach and a lost gateway."""
    columns = simulate(1000, seed=2, start_ms=1_767_312_000_000)
    columns["cond"][300:340] += 30
    columns["ph"][450:520] = np.nan
    columns["flow"][600:680] += 80
    for name in SENSORS:
        columns[name][800:860] = np.nan
    return columns


def write_history(path, columns):
    write_csv(path, columns, times=["time"])
    return path


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Mosquitto:
    """On loopback. It keeps nothing, so a restart forgets every session and retained message."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self.port, self.config, self.process = free_port(), Path(folder) / "mosquitto.conf", None
        self.configure(settings)

    def configure(self, settings):
        stay_root = "user root\n" if os.geteuid() == 0 else ""  # or it could not read a test's files
        self.config.write_text(f"{stay_root}set_tcp_nodelay true\nlistener {self.port} 127.0.0.1\n{settings}\n")

    def start(self):
        self.process = subprocess.Popen([need_program("mosquitto"), "-c", self.config], stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port), "Mosquitto")
        return self

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class RabbitMQ:
    """With its MQTT plugin and default limits. Erlang's name server and distribution are on loopback too."""

    def __init__(self, folder):
        self.port, self._folder, self._processes = free_port(), Path(folder), []

    def start(self):
        folder, server, epmd_port = self._folder, need_program("rabbitmq-server"), free_port()
        (folder / "plugins").write_text("[rabbitmq_mqtt].")
        (folder / "rabbitmq.conf").write_text(f"listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        loopback = "-kernel inet_dist_use_interface {127,0,0,1}"
        if sys.platform == "linux":  # also the socket with which it tries that port; the bytes spell "lo"
            loopback += " inet_default_listen_options [{bind_to_device,<<108,111>>}]"
        settings = {
            "PATH": f"{Path(server).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": folder,
            "ERL_CRASH_DUMP_SECONDS": 0,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": epmd_port,
            "ERL_AFLAGS": f"{loopback} -start_epmd false +S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": "outfall@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
        }
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        with (folder / "output").open("w") as log:
            for program, port in ("epmd", epmd_port), (server, self.port):
                process = subprocess.Popen([program], env=environment, stdout=log, stderr=log, start_new_session=True)
                self._processes.append(process)
                wait_until(lambda p=process, n=port: p.poll() is not None or is_listening(n), program, 3 * PATIENCE_S)
                assert process.poll() is None, (folder / "output").read_text()
        return self

    def stop(self):
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


class Relay:
    """Stands in front of a broker, to imitate another. Each rule takes a packet, and returns those to pass on.

    A rule that raises ConnectionError ends the connection. `rules` gives each connection its pair: up, then down.
    """

    def __init__(self, broker_port, rules):
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept, args=[broker_port, rules], daemon=True).start()

    def _accept(self, broker_port, rules):
        with suppress(OSError):
            while True:
                ends = self._server.accept()[0], socket.create_connection(("127.0.0.1", broker_port))
                for way, rule in zip((ends, ends[::-1]), rules(), strict=True):
                    threading.Thread(target=self._carry, args=[*way, rule], daemon=True).start()

    def _carry(self, source, target, rule):
        with source, source.makefile("rb") as stream:
            with suppress(OSError):
                while header := stream.read(2):
                    while header[-1] & 0x80 and (more := stream.read(1)):
                        header += more
                    size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(header[1:]))
                    target.sendall(b"".join(rule(Packet(header[0] >> 4, header, stream.read(size)))))
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()


class Packet(bytes):
    CONNECT, PUBLISH, SUBSCRIBE, SUBACK = 1, 3, 8, 9

    def __new__(cls, kind, header, body):
        packet = super().__new__(cls, header + body)
        packet.kind, packet.body = kind, body
        return packet


class Listener:
    """Hears a topic filter, and can publish. `heard` holds (topic, body) pairs."""

    def __init__(self, port, topic_filter="outfall/#", prepare=lambda client: None, session=""):
        self.heard, self.subscribed = [], threading.Event()
        self.client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, session, clean_session=not session)
        client.on_connect = lambda *_: client.subscribe(topic_filter, qos=1)
        client.on_subscribe = lambda *_: self.subscribed.set()
        client.on_disconnect = lambda *_: self.subscribed.clear()
        client.on_message = lambda _c, _d, m: self.heard.append((m.topic, json.loads(m.payload or "null")))
        client.reconnect_delay_set(0.05, 0.05)
        prepare(client)
        client.connect("127.0.0.1", port)
        client.loop_start()
        assert self.subscribed.wait(PATIENCE_S)

    def publish(self, topic, body, **options):
        payload = body if isinstance(body, bytes | str) else json.dumps(body)
        return self.client.publish(topic, payload, **{"qos": 1, **options})

    def bodies(self, suffix, since=0):
        return [body for topic, body in self.heard[since:] if topic.endswith(f"/{suffix}")]

    def expect(self, suffix, holds=lambda body: True, since=0, **fields):
        """The first body heard from position `since` on a topic that ends so, with these fields."""

        def found():
            fitting = (b for b in self.bodies(suffix, since) if all(b[k] == v for k, v in fields.items()) and holds(b))
            return next(fitting, None)

        return wait_until(found, f"{suffix} with {fields}")

    def next(self, suffix, holds=lambda body: True, **fields):
        return self.expect(suffix, holds, since=len(self.heard), **fields)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Gateway:
    """Publishes the simulated sensors twice a step. `overrides` replaces values, and None leaves a sensor out."""

    def __init__(self, listener):
        self.overrides, self.paused, self._stop = {}, False, threading.Event()
        self._thread = threading.Thread(target=self._feed, args=[listener], daemon=True)
        self._thread.start()

    def _feed(self, listener):
        columns = simulate(5000, seed=1)
        while not self._stop.wait(STEP_S / 2):
            row = int(time.time() / STEP_S) % 5000
            frame = {name: columns[name][row] for name in SENSORS} | self.overrides
            if not self.paused:
                listener.publish("plant/frame", {k: v for k, v in frame.items() if v is not None}, qos=0)

    def close(self):
        self._stop.set()
        self._thread.join()


class ManualClock(Clock):
    """Time passes only by `advance`; `error` is added to the wall clock alone."""

    def __init__(self, start_ms=1_800_000_000_000):
        self.start_ms, self.passed, self.error = start_ms, 0, 0
        super().__init__()

    def wall(self):
        return self.start_ms + self.passed + self.error

    def elapsed(self):
        return self.passed

    def advance(self, milliseconds):
        self.passed += milliseconds


class Device:
    """`outfall run`, as a process. What it logs goes to `log`."""

    def __init__(self, site, state, model=None, *options, prefix=(), env=None):
        self.site, self.state, self.log, self.process = site, state, Path(f"{state}.log"), None
        self.command = [
            *prefix,
            *OUTFALL,
            "run",
            site,
            "--state",
            state,
            *(["--model", model] if model else []),
            *options,
        ]
        self.env = os.environ | (env or {})

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stderr=log, env=self.env)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def terminate(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_S)


def restart(plant, meanwhile=lambda: None):
    """Kills the `plant` fixture's device and starts it again. Returns where in `heard` its new life begins."""
    heard = len(plant.hear.heard)
    plant.device.kill()
    plant.hear.expect("status", since=heard, state="offline")
    meanwhile()
    heard = len(plant.hear.heard)
    plant.device.start()
    plant.hear.expect("status", since=heard, state="online")
    return heard
