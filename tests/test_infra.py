"""The deployment files against their schemas, and the safety that docs/deploy.md claims. Nothing is launched."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import yaml

import fewseg
from fewseg.platform.environment import NO_CALLING_OUT

ROOT = Path(__file__).parents[1]
INFRA = ROOT / "infra"
SECRET = re.compile("PASSWORD|SECRET|TOKEN")


def load(path):
    return yaml.safe_load(path.read_text())


@pytest.fixture
def launched():
    """The cluster file once Ray has merged its own defaults into it."""
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(load(ROOT / "ray_cluster.yaml"))


@pytest.fixture
def stack():
    return load(INFRA / "aws.yaml")


@pytest.fixture
def compose():
    return load(INFRA / "compose.yaml")


@pytest.fixture
def kuberay():
    return list(yaml.safe_load_all((INFRA / "kuberay.yaml").read_text()))


def test_the_cluster_file_fits_rays_schema_and_ec2s(launched):
    from botocore.session import get_session
    from botocore.validate import validate_parameters
    from ray.autoscaler._private.util import validate_config

    validate_config(launched)
    request = get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for kind in launched["available_node_types"].values():
        validate_parameters(kind["node_config"] | {"MinCount": 1, "MaxCount": 1}, request)
        assert kind["node_config"]["InstanceType"] in request.members["InstanceType"].enum


def test_the_cluster_has_a_cpu_head_and_spot_gpus_that_scale_to_zero(launched):
    kinds = launched["available_node_types"]
    head, worker = kinds.pop(launched["head_node_type"]), kinds.pop("gpu")
    assert not kinds
    assert "GPU" not in head["resources"] and "InstanceMarketOptions" not in head["node_config"]
    assert (worker["min_workers"], worker["resources"]["GPU"]) == (0, 1)
    assert worker["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"


def test_none_of_rays_open_defaults_survives(launched, stack):
    profiles = {part["Properties"].get("InstanceProfileName") for part in stack["Resources"].values()}
    for kind in launched["available_node_types"].values():
        node = kind["node_config"]
        assert node["SecurityGroupIds"], "Ray would open SSH to everyone"
        assert node["IamInstanceProfile"]["Name"] in profiles, "Ray would grant all of EC2 and S3"
        assert node["MetadataOptions"]["HttpTokens"] == "required"
        assert all(disk["Ebs"]["Encrypted"] for disk in node["BlockDeviceMappings"])
    assert not launched["head_setup_commands"] + launched["worker_setup_commands"]
    head, worker = launched["head_start_ray_commands"][-1], launched["worker_start_ray_commands"][-1]
    assert "--dashboard-host=127.0.0.1" in head
    assert all("RAY_AUTH_MODE=token ray start" in command for command in (head, worker))


def test_the_aws_stack_fits_cloudformations_schemas():
    from cfnlint.api import lint

    assert lint((INFRA / "aws.yaml").read_text(), regions=[load(ROOT / "ray_cluster.yaml")["provider"]["region"]]) == []


def test_the_firewall_opens_ssh_to_the_office_alone(stack):
    parts = stack["Resources"]
    assert parts["Firewall"]["Properties"]["SecurityGroupIngress"] == [
        {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "CidrIp": {"Ref": "Office"}}
    ]
    others = [part["Properties"] for part in parts.values() if part["Type"].endswith("SecurityGroupIngress")]
    assert [rule["SourceSecurityGroupId"] for rule in others] == [{"Ref": "Firewall"}]
    office = stack["Parameters"]["Office"]
    ranges = "203.0.113.7/32", "10.1.0.0/16", "0.0.0.0/0", "128.0.0.0/1", "::/0"
    assert [text for text in ranges if re.fullmatch(office["AllowedPattern"], text)] == list(ranges[:2])
    assert "Default" not in office
    assert all(parts["Bucket"]["Properties"]["PublicAccessBlockConfiguration"].values())


def test_the_roles_reach_only_their_own_bucket_and_instances(stack, launched):
    parts = {name: part["Properties"] for name, part in stack["Resources"].items()}
    assert all(parts[role]["ManagedPolicyArns"] == [{"Ref": "NodePolicy"}] for role in ("HeadRole", "WorkerRole"))
    assert "Policies" not in parts["WorkerRole"]
    documents = [policy["PolicyDocument"] for policy in (parts["NodePolicy"], *parts["HeadRole"]["Policies"])]
    grants = [(action, rule) for each in documents for rule in each["Statement"] for action in rule["Action"]]
    for action, rule in grants:
        places = json.dumps(rule["Resource"])
        assert "*" not in action and "Delete" not in action
        assert "*" not in rule["Resource"] or action.startswith(("ec2:Describe", "ecr:GetAuthorizationToken"))
        assert not action.startswith("s3:") or "${Bucket.Arn}" in places
        assert action != "s3:PutObject" or "/predictions/*" in places or "/artifacts/*" in places
        assert not action.startswith("iam:") or (action == "iam:PassRole" and "WorkerRole" in places)
        if ":instance/" in places:
            assert set(rule["Condition"]["StringEquals"].values()) <= {launched["cluster_name"], "RunInstances"}


def test_the_head_alone_gets_the_tracking_password_and_may_write_artifacts(launched, stack, kuberay, tmp_path):
    parts = {name: json.dumps(part) for name, part in stack["Resources"].items()}
    for right in ("/artifacts/*", "parameter/fewseg/tracking"):
        assert [name for name, part in parts.items() if right in part] == ["HeadRole"]
    assert not launched["file_mounts"], "Ray sends them to every node"
    (workers,) = kuberay[0]["spec"]["workerGroupSpecs"]
    assert "fewseg-tracking" in str(kuberay[0]["spec"]["headGroupSpec"]) and "fewseg-tracking" not in str(workers)

    # The head's command, with stand-ins for boto3 and Ray.
    (tmp_path / "boto3.py").write_text(
        "class client:\n"
        f"    def __init__(self, *where): assert where == ('ssm', {launched['provider']['region']!r})\n"
        "    def get_parameter(self, Name, WithDecryption): return {'Parameter': {'Value': open('stored').read()}}"
    )
    (tmp_path / "python").symlink_to(sys.executable)
    command = "ray() { printenv A B; }; PATH=.:$PATH; " + launched["head_start_ray_commands"][-1]
    start = partial(subprocess.run, ["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True)
    assert "FileNotFoundError" in (failed := start()).stderr and failed.returncode
    (tmp_path / "stored").write_text("A='http://store'\nB='pa$s word'\n")
    assert start().stdout == "http://store\npa$s word\n"


def test_the_compose_file_fits_its_schema(compose):
    schema = json.loads(files("check_jsonschema").joinpath("builtin_schemas/vendor/compose-spec.json").read_bytes())
    jsonschema.validate(compose, schema)
    for service in compose["services"].values():
        assert set(service.get("depends_on", ())) <= compose["services"].keys()
        assert {volume.partition(":")[0] for volume in service.get("volumes", ())} <= compose["volumes"].keys()


def test_compose_publishes_on_loopback_alone_and_asks_for_logins(compose):
    services = compose["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    assert not any(service.keys() & {"network_mode", "privileged"} for service in services.values())
    assert services["postgres"]["networks"] == ["database"] and compose["networks"]["database"]["internal"]
    assert "--app-name=basic-auth" in services["mlflow"]["command"]
    assert "RAY_AUTH_TOKEN" in services["ray"]["environment"]


def test_every_password_is_required_and_drawn_at_random_once(compose, tmp_path):
    needed = set()
    for service in compose["services"].values():
        for name, value in service["environment"].items():
            if SECRET.search(name):
                required = re.fullmatch(r"\$\{(\w+):\?[^}]*\}", value)
                assert required, f"{name} has a default"
                needed.add(required[1])
    script, secrets = shutil.copy(INFRA / "make-secrets", tmp_path), tmp_path / ".env"
    subprocess.run([script], check=True)
    text = secrets.read_text()
    drawn = dict(line.split("=") for line in text.splitlines())
    assert drawn.keys() == needed
    assert len(set(drawn.values())) == len(drawn) and all(len(value) == 48 for value in drawn.values())
    assert secrets.stat().st_mode & 0o077 == 0
    assert subprocess.run([script], capture_output=True).returncode and secrets.read_text() == text


@pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")
def test_the_servers_commands_have_the_options_that_they_are_given(compose, launched):
    from mlflow.cli import server
    from ray.scripts.scripts import start
    from typer.main import get_command

    from fewseg.cli import app

    commands = [(server, compose["services"]["mlflow"]["command"]), (start, compose["services"]["ray"]["command"])]
    commands += [(start, launched[f"{node}_start_ray_commands"][-1].split()) for node in ("head", "worker")]
    commands += [(get_command(app).commands["ui"], compose["services"]["dashboard"]["command"])]
    for command, words in commands:
        given = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert given <= {option for parameter in command.params for option in parameter.opts}


def test_kuberays_pods_and_policy_fit_kubernetes_schemas(kuberay):
    from kubernetes_validate.utils import latest_version, validate

    cluster, policy = kuberay
    for group in (cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]):
        validate({"apiVersion": "v1", "kind": "Pod", **group["template"]}, latest_version(), strict=True)
    validate(policy, latest_version(), strict=True)


def test_kuberay_is_closed_holds_no_secret_and_states_its_limits(kuberay):
    cluster, policy = kuberay
    head, (workers,) = cluster["spec"]["headGroupSpec"], cluster["spec"]["workerGroupSpecs"]
    assert (cluster["spec"]["authOptions"], head["serviceType"]) == ({"mode": "token"}, "ClusterIP")
    own = {"matchLabels": {"ray.io/cluster": cluster["metadata"]["name"]}}
    assert (policy["spec"]["podSelector"], policy["spec"]["ingress"]) == (own, [{"from": [{"podSelector": own}]}])
    pods = [group["template"]["spec"] for group in (head, workers)]
    assert all(pod["securityContext"]["runAsNonRoot"] and "hostNetwork" not in pod for pod in pods)
    stated = {entry["name"]: entry["value"] for pod in pods for entry in pod["containers"][0].get("env", ())}
    limits = pods[1]["containers"][0]["resources"]["limits"]
    assert stated == {
        f"FEWSEG_CLUSTER_{name}S": str(workers["maxReplicas"] * int(limits[key]))
        for name, key in (("CPU", "cpu"), ("GPU", "nvidia.com/gpu"))
    }


def test_the_image_is_not_root_calls_nowhere_and_copies_only_the_source():
    lines = (INFRA / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    steps = [words for line in lines if (words := shlex.split(line, comments=True))]
    variables = dict(pair.split("=") for verb, *pairs in steps if verb == "ENV" for pair in pairs)
    assert variables.items() >= (NO_CALLING_OUT | {"RAY_AUTH_MODE": "token"}).items()
    assert "/usr/local/nvidia/lib64" in variables["LD_LIBRARY_PATH"].split(":"), "where GKE mounts the driver"
    assert [[variables["HOME"]]] == [place for verb, *place in steps if verb == "WORKDIR"], "for Ray's mounts"
    assert [user for verb, *user in steps if verb == "USER"] == [["1000"]]
    copied = {source for verb, *paths in steps if verb == "COPY" for source in paths[:-1]}
    rules = [line for line in (INFRA / "Dockerfile.dockerignore").read_text().splitlines() if line[0] != "#"]
    assert rules[0] == "*" and {rule[1:] for rule in rules if rule[0] == "!"} == copied


def test_every_file_names_this_release():
    paths = ROOT / "ray_cluster.yaml", INFRA / "compose.yaml", INFRA / "kuberay.yaml", ROOT / "docs" / "deploy.md"
    for path in paths:
        assert set(re.findall(r"fewseg:(\d[\w.]*)", path.read_text())) == {fewseg.__version__}, path
