import json
import re
import shlex
import shutil
import subprocess
import tomllib
from contextlib import ExitStack

import pytest
import yaml

from cpstream.cli import demo
from cpstream.config_file import load_config
from tests.support.servers import free_port, until
from tests.support.workers import CPSTREAM, ROOT, toml

DEPLOY = ROOT / "deploy"


def output(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def build(program, folder):
    """The Kubernetes objects, by kind and name."""
    items = yaml.safe_load_all(output(program("kustomize"), "build", folder))
    return {(item["kind"], item["metadata"]["name"]): item for item in items}


@pytest.mark.slow
def test_compose(program):
    command = program("docker-compose"), "-f", DEPLOY / "compose/compose.yml", "config", "--format", "json"
    services = json.loads(output(*command))["services"]
    assert services.keys() == {"redis", "worker", "serve", "producer", "prometheus", "alertmanager", "grafana"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    mounts = [volume for service in services.values() for volume in service.get("volumes", ())]
    assert all((ROOT / mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    assert load_config(DEPLOY / "compose/cpstream.toml") == demo.CONFIG


def test_the_dockerfile_copies_what_exists_and_is_not_root():
    text = (DEPLOY / "Dockerfile").read_text()
    sources = [source for line in re.findall(r"^COPY (\w.*) \S+$", text, re.MULTILINE) for source in line.split()]
    ignored = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    assert {f"!{source}" for source in sources} == set(ignored[1:-2])
    assert set(ignored[-2:]) == {"**/*.so", "**/*.crc"}  # so that no binary of the developer's gets into the image
    assert all((ROOT / source).exists() for source in sources)
    assert re.findall(r"^USER (\d+)$", text, re.MULTILINE) == ["10001"]


@pytest.mark.slow
def test_the_systemd_unit(program, tmp_path):
    unit = (DEPLOY / "systemd/cpstream.service").read_text().replace("/opt/cpstream/bin/cpstream", program("true"))
    (tmp_path / "cpstream.service").write_text(unit)
    assert "cpstream.service" not in output(program("systemd-analyze"), "verify", tmp_path / "cpstream.service")


@pytest.mark.slow
def test_the_units_reload_takes_a_good_file_and_fails_on_a_bad_one(server, start_worker):
    worker = start_worker(server.url, {"m": {}}).ready()
    script = "\n".join(re.findall(r"^ExecReload=(.*)", (DEPLOY / "systemd/cpstream.service").read_text(), re.MULTILINE))
    script = script.replace("/opt/cpstream/bin/cpstream", shlex.join(CPSTREAM))
    script = script.replace("/etc/cpstream/cpstream.toml", shlex.quote(str(worker.config)))

    def reload(calibrators):
        worker.config.write_text(toml(calibrators))
        return subprocess.run(["sh", "-ec", script.replace("$MAINPID", str(worker.process.pid))]).returncode

    assert reload({"m": {}, "added": {}}) == 0
    until(lambda: worker.owned() == {"m", "added"}, explain=worker.log)
    assert reload({"m": {"widow": 10}}) == 2
    assert worker.owned() == {"m", "added"}


@pytest.mark.slow
def test_new_settings_reach_the_pods_without_replacing_them(program, tmp_path):
    folder = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes")

    before = build(program, folder)
    (folder / "cpstream.toml").write_text(toml({"added": {}}))
    after = build(program, folder)
    assert [key for key in before if before[key] != after[key]] == [("ConfigMap", "cpstream")]
    [container] = after["Deployment", "cpstream"]["spec"]["template"]["spec"]["containers"]
    assert not any("subPath" in mount for mount in container["volumeMounts"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cpstream", "cpstream-serve"])
def test_workers_and_servers_are_selected_apart(name, program):
    items = build(program, DEPLOY / "kubernetes")
    deployment = items["Deployment", name]["spec"]
    labels = {"app.kubernetes.io/name": name}  # the workers' can't change, since a selector is immutable
    assert deployment["selector"]["matchLabels"] == deployment["template"]["metadata"]["labels"] == labels
    assert items["Service", name]["spec"]["selector"] == labels
    assert items["PodDisruptionBudget", name]["spec"]["selector"]["matchLabels"] == labels


@pytest.mark.slow
def test_the_servers_pod_starts_with_redis_and_stays_ready_without(program, server, start_serve):
    pod = build(program, DEPLOY / "kubernetes")["Deployment", "cpstream-serve"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    assert f"CPSTREAM_SERVE_LISTEN=0.0.0.0:{container['ports'][0]['containerPort']}" in dockerfile
    assert '"/source[web]"' in dockerfile
    command, *arguments = container["args"]
    assert command == "serve"
    serve = start_serve(server.url, *arguments)

    def probes():
        paths = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]
        return [serve.get(path).status for path in paths]

    until(lambda: probes() == [200, 200, 200])
    server.stop()
    assert probes() == [503, 200, 200]


def test_the_image_is_of_this_version():
    [image] = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["images"]
    assert image["newTag"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


@pytest.mark.slow
def test_a_real_api_server_accepts_the_kubernetes_manifests(program, tmp_path):
    manifests = output(program("kustomize"), "build", DEPLOY / "kubernetes")
    assert {item["kind"] for item in yaml.safe_load_all(manifests)} == {
        "ConfigMap",
        "Service",
        "Deployment",
        "PodDisruptionBudget",
    }
    load_config(DEPLOY / "kubernetes/cpstream.toml")

    output(program("openssl"), "genrsa", "-out", tmp_path / "accounts.key", 2048)
    (tmp_path / "tokens").write_text("test-token,tester,1,system:masters\n")
    clients, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    etcd = {"listen-client-urls": clients, "advertise-client-urls": clients, "listen-peer-urls": peers}
    etcd |= {"initial-advertise-peer-urls": peers, "initial-cluster": f"default={peers}"}
    api = {"etcd-servers": clients, "secure-port": port, "bind-address": "127.0.0.1", "advertise-address": "127.0.0.1"}
    api |= {"endpoint-reconciler-type": "none", "cert-dir": ".", "token-auth-file": "tokens"}
    api |= {"service-account-issuer": "test", "service-cluster-ip-range": "10.0.0.0/24"}
    api |= dict.fromkeys(["service-account-key-file", "service-account-signing-key-file"], "accounts.key")
    kubectl = [program("kubectl"), f"--server=https://127.0.0.1:{port}", "--token=test-token", "--kubeconfig=/dev/null"]
    kubectl += [f"--certificate-authority={tmp_path}/apiserver.crt", f"--cache-dir={tmp_path}/cache"]
    with ExitStack() as stack, open(tmp_path / "log", "w") as log:
        for name, flags in (("etcd", etcd), ("kube-apiserver", api)):
            command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log)).kill)
        label = [*kubectl, "label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted"]
        until(
            lambda: subprocess.run(label, capture_output=True).returncode == 0, 120, 0.5, (tmp_path / "log").read_text
        )
        said = output(*kubectl, "apply", "--dry-run=server", "--validate=strict", "-f", "-", input=manifests)
    assert said.count("created (server dry run)") == 7
    assert "Warning" not in said
