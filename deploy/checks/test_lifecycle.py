"""The amd64 package in a scratch Debian: installed, run, upgraded and removed. systemd is there, but is not running."""

import configparser
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, closing
from urllib.request import urlopen

import pytest

from tests.notifier.services import Webhook
from tests.rig import PATIENCE_S, Listener, Mosquitto

UNIT = "usr/lib/systemd/system/outfall.service"
ENABLED = "etc/systemd/system/multi-user.target.wants/outfall.service"
SITE = "etc/outfall/site.toml"


class System:
    def __init__(self, root):
        self.root = root

    def command(self, line, *, user="root", offline=True):
        enter = 'mount -t proc proc "$0/proc" && exec chroot --userspec="$1" "$0" sh -c "$2"'
        environment = ["env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND=noninteractive"]
        return [*environment, "unshare", "--mount", *["--net"] * offline, "sh", "-c", enter, self.root, user, line]

    def run(self, line, ok=True, user="root"):
        command = self.command(line, user=user)
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done.stdout + done.stderr

    def install(self, package, ok=True):
        shutil.copy(package, self.root / "tmp/outfall.deb")
        return self.run("apt-get install -y /tmp/outfall.deb", ok)

    def plants_files(self):
        paths = [*(self.root / "var/lib/outfall").rglob("*"), *(self.root / "etc/outfall").iterdir()]
        return {path: (path.read_bytes(), path.stat().st_uid, path.stat().st_mode) for path in paths if path.is_file()}


@pytest.fixture(scope="module")
def system(debian):
    return System(debian("--variant=apt", "--include=python3,systemd"))


def test_another_architecture_is_refused(system, packages):
    """As on 32-bit Raspberry Pi OS, dpkg is told to accept arm64 packages."""
    system.run("dpkg --add-architecture arm64")
    assert f"install {packages['amd64'].name} instead" in system.install(packages["arm64"], ok=False)
    assert not (system.root / "opt/outfall").exists()
    system.run("python3 --version")


def test_the_life_of_an_installation(system, packages, tmp_path):
    assert "now edit /etc/outfall/site.toml" in system.install(packages["amd64"])
    check_installed(system)
    check_unit(system)
    check_first_alert(system, tmp_path)
    check_console(system)
    check_notifier(system)

    system.run("echo a model > /var/lib/outfall/flashed.outfall", user="outfall")
    system.run("echo hush > /etc/outfall/password")
    system.run("cat /etc/outfall/password", user="outfall")
    system.run("cat /etc/outfall/password", user="nobody", ok=False)
    kept = system.plants_files()
    assert any(path.suffix == ".db" for path in kept)

    system.install(next_version(packages["amd64"], system.root / "tmp"))
    assert system.run("dpkg-query -Wf '${Version}' outfall").endswith("+next")
    check_installed(system)
    assert system.plants_files() == kept

    system.run("apt-get remove -y outfall")
    assert not [path for path in ("opt/outfall", "usr/bin/outfall", UNIT) if (system.root / path).exists()]
    assert system.plants_files() == kept

    system.run("apt-get purge -y outfall")
    assert not (system.root / ENABLED).is_symlink()
    assert system.plants_files() == {path: file for path, file in kept.items() if path != system.root / SITE}


def check_installed(system):
    assert system.run("stat -c '%U %a' /var/lib/outfall") == "outfall 750\n"
    assert system.run("getent passwd outfall").endswith("/nologin\n")
    assert system.run("systemctl is-enabled outfall") == "enabled\n"
    assert system.run("find /opt/outfall ! -user root -o ! -type l -perm /022") == ""
    assert all(line.endswith(SITE) for line in system.run("dpkg --verify outfall").splitlines())
    loading = system.run("/opt/outfall/bin/python -Iv -c 'import outfall.service.loop'", user="outfall")
    sources = [line for line in loading.splitlines() if line.startswith("# code object from") and "/opt/" in line]
    assert sources and all(line.endswith(".pyc'") for line in sources)
    assert "outfall[train]" in system.run("outfall train", ok=False)


def check_unit(system):
    assert system.run("systemd-analyze verify outfall.service") == ""
    system.run("systemd-analyze security --offline=true --threshold=20 outfall.service")  # an exposure of 2.0
    pi_os = system.root / "usr/lib/systemd/journald.conf.d/40-rpi-volatile-storage.conf"
    pi_os.write_text("[Journal]\nStorage=volatile\n")
    settings = system.run("systemd-analyze cat-config systemd/journald.conf").splitlines()
    assert [line for line in settings if line.startswith("Storage=")] == ["Storage=volatile", "Storage=persistent"]


def check_first_alert(system, tmp_path):
    """The unit's command and user, and the site file as it is shipped but for the port and the step."""
    unit = configparser.ConfigParser(strict=False)
    unit.read(system.root / UNIT)
    with ExitStack() as stack:
        broker = Mosquitto(tmp_path).start()
        stack.callback(broker.stop)
        system.run(f"sed -i 's/:1883/:{broker.port}/; s/1min/100ms/' /{SITE}")
        hear = stack.enter_context(closing(Listener(broker.port)))
        systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(f"\0outfall-{broker.port}")
        systemd.settimeout(PATIENCE_S)
        line = f"NOTIFY_SOCKET=@outfall-{broker.port} exec {unit['Service']['ExecStart']}"
        service = subprocess.Popen(system.command(line, user=unit["Service"]["User"], offline=False))
        stack.callback(service.kill)
        assert systemd.recv(100).startswith(b"EXTEND_TIMEOUT_USEC=")
        assert {systemd.recv(100) for _ in range(3)} == {b"READY=1", b"WATCHDOG=1"}
        hear.expect("status", state="online")
        hear.publish("plant/outlet/ph", "4.5")
        hear.expect("alerts/limit/ph_permit", active=True)
        service.terminate()
        assert service.wait(PATIENCE_S) == 0


def check_console(system):
    """It is off until it is enabled, and its unit's command serves the page with nothing but the package."""
    assert system.run("systemctl is-enabled outfall-console", ok=False) == "disabled\n"
    assert system.run("systemd-analyze verify outfall-console.service") == ""
    system.run("systemd-analyze security --offline=true --threshold=20 outfall-console.service")
    unit = configparser.ConfigParser(strict=False)
    unit.read(system.root / UNIT.replace("outfall", "outfall-console"))
    line = f"CONSOLE_OPTIONS='--port 0'; exec {unit['Service']['ExecStart']}"
    command = system.command(line, user=unit["Service"]["User"], offline=False)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/", console.stdout.readline())[0]
            assert b"<html" in urlopen(address).read()
        finally:
            console.kill()


def check_notifier(system):
    """It is off until it is enabled, and sends with nothing but the package."""
    assert system.run("systemctl is-enabled outfall-notify", ok=False) == "disabled\n"
    assert system.run("systemd-analyze verify outfall-notify.service") == ""
    system.run("systemd-analyze security --offline=true --threshold=20 outfall-notify.service")
    with closing(Webhook()) as webhook:
        (site := system.root / "tmp/site.toml").write_text(
            (system.root / "etc/outfall/site.toml").read_text() + '[notify.duty]\nurl_env = "DUTY"\n'
        )
        line = f"DUTY={webhook.url('duty')} outfall notify /tmp/site.toml --test"
        subprocess.run(system.command(line, user="outfall", offline=False), check=True)
        site.unlink()
        assert [message.title.split(": ")[1] for message in webhook.to("duty")] == ["TEST"]


def next_version(package, scratch):
    tree, newer = scratch / "next", scratch / "next.deb"
    subprocess.run(["dpkg-deb", "--raw-extract", package, tree], check=True)
    subprocess.run(["sed", "-i", "s/^Version: .*/&+next/", tree / "DEBIAN/control"], check=True)
    subprocess.run(["dpkg-deb", "-Znone", "--build", tree, newer], check=True)
    return newer
