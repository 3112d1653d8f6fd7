import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_the_check_fails_when_the_stubs_differ_from_the_protocol(tmp_path):
    copy, script = shutil.copytree(ROOT / "protos", tmp_path / "protos"), ROOT / "scripts" / "generate_stubs"
    assert python(script, "--check", copy).returncode == 0
    with (copy / "greenroom.proto").open("a") as file:
        file.write("message Added {}\n")
    checked = python(script, "--check", copy)
    assert checked.returncode == 1 and "greenroom_pb2.py" in checked.stderr
    python(script, copy, check=True)
    assert python(script, "--check", copy).returncode == 0


def test_the_proto_file_alone_gives_an_outside_client_its_stubs(tmp_path):
    shutil.copy(ROOT / "protos" / "greenroom.proto", tmp_path)
    flags = ("-I.", "--python_out=.", "--grpc_python_out=.", "greenroom.proto")
    python("-m", "grpc_tools.protoc", *flags, cwd=tmp_path, check=True)
    program = "import sys; sys.modules['greenroom'] = None; from greenroom_pb2_grpc import SimulatorsStub"
    assert python("-c", program, cwd=tmp_path).returncode == 0
