"""The real clients, offline or against a server of the test's own, read back from their files."""

import json
import shutil
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

from envs.errors import ConfigError
from experiments import dashboard, fit, load_config, load_policy
from experiments.tracking.tensorboard import TensorBoard
from support.runs import DIAL, TINY, Crash, logged, run_command, tiny_config


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    for name in ("WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / "home" / name))
    monkeypatch.setenv("WANDB_X_DISABLE_MACHINE_INFO", "true")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)


@pytest.fixture
def service(monkeypatch):
    """Takes W&B's place, and is out of order. Yields the requests that it got."""
    asked = []

    class Broken(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_error(503)

    with ThreadingHTTPServer(("127.0.0.1", 0), Broken) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("WANDB_MODE")
        yield asked
        server.shutdown()


def parts(folder):
    """The records of each process that logged offline, by kind. A file is a LevelDB log."""
    found = []
    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, pieces, records = file.read_bytes(), [], {}
        for start in range(0, len(data), 1 << 15):
            block = data[start or 7 : start + (1 << 15)]
            while len(block) >= 7:
                size, place = struct.unpack("<4xHB", block[:7])
                pieces, block = [*pieces, block[7 : 7 + size]], block[7 + size :]
                if place in (1, 4):  # a whole record, or the last piece of one
                    record, pieces = Record.FromString(b"".join(pieces)), []
                    kind = record.WhichOneof("record_type")
                    records.setdefault(kind, []).append(getattr(record, kind))
        found.append(records)
    return found


def values(items):
    return {x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in items}


def test_without_a_key_wandb_logs_everything_offline_and_a_resumed_run_continues(tmp_path, service):
    labels = "wandb_tags=[a,b]", "wandb_project_name=mine", "wandb_group=some"
    result = run_command(*TINY, "track=true", *labels, "hydra.run.dir=run", cwd=tmp_path)
    assert (result.returncode, result.stderr, service) == (0, "", [])
    assert "wandb sync" in result.stdout
    assert run_command("resume=run", "total_timesteps=448", cwd=tmp_path).returncode == 0
    first, second = parts(tmp_path / "run")
    run = first["run"][0]
    assert (run.project, run.run_group) == ("mine", "some")
    assert list(run.tags) == ["multi_snake", "ppo", "a", "b"]
    assert values(run.config.update)["optim"]["bs"] == 32
    assert second["run"][0].run_id == run.run_id
    rows = [(x.step.num, values(x.item)) for x in first["history"] + second["history"]]
    assert [(step, row["loss/value"]) for step, row in rows] == [
        (x["step"], x["loss/value"]) for x in logged(tmp_path / "run")
    ]
    assert rows[-1][1]["eval/video._type"] == "video-file"
    assert [x["exit"][0].exit_code for x in (first, second)] == [0, 0]

    (tmp_path / "download").mkdir()
    for entry in second["artifact"][0].manifest.contents:
        shutil.copy(entry.local_path, tmp_path / "download" / entry.path)
    assert load_policy(tmp_path / "download").network.config.d_model == 16


def test_each_job_has_its_own_wandb_run_and_a_crash_shows(tmp_path):
    grid = "env.kwargs.fate=live,raise", "seed=1,2", "track=true", "hydra.sweep.dir=jobs"
    run_command("-m", *DIAL, *grid, cwd=tmp_path)
    jobs = [records for folder in sorted(tmp_path.glob("jobs/seed*")) for records in parts(folder)]
    assert len({x["run"][0].run_id for x in jobs}) == 4
    seen = [(x["run"][0].run_group, x["run"][0].job_type, x["exit"][0].exit_code) for x in jobs]
    assert seen == [("jobs", "env.kwargs.fate=live", 0), ("jobs", "env.kwargs.fate=raise", 1)] * 2


def test_a_broken_service_does_not_stop_training(tmp_path, service, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", key := "0123456789" * 4)
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "2")
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "2")
    result = run_command(*TINY, "track=true", "hydra.run.dir=run", cwd=tmp_path)
    assert (result.returncode, "logged offline" in result.stderr, bool(service)) == (0, True, True)
    assert len(parts(tmp_path / "run")[0]["history"]) == 5
    assert not [
        x for x in tmp_path.glob("run/**/*") if x.is_file() and key.encode() in x.read_bytes()
    ]


def test_another_persons_run_sends_nothing(tmp_path, service, monkeypatch):
    run_command(*TINY, "track=true", "wandb_entity=stranger", "hydra.run.dir=run", cwd=tmp_path)
    (tmp_path / "run/wandb.json").unlink()
    monkeypatch.setenv("WANDB_API_KEY", "0123456789" * 4)
    result = run_command("resume=run", "total_timesteps=384", cwd=tmp_path)
    assert (result.returncode, "goes on offline" in result.stderr) == (0, True)
    assert not [x for x in service if b"stranger" in x or b"mutation" in x]
    again = load_config([f"config={tmp_path / 'run'}"])
    assert (again.track, again.wandb_entity) == (False, None)


def test_tensorboard_gets_each_step_once_even_after_going_back(tmp_path):
    def crash(metrics):
        if metrics["step"] == 256:
            raise Crash

    with pytest.raises(Crash):
        fit(
            tiny_config("tensorboard=true", "checkpoint.interval=192", "quiet=true"),
            folder=tmp_path,
            on_update=crash,
        )
    fit(load_config([f"resume={tmp_path}"]))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [x.step for x in events.Scalars("loss/value")] == [64, 128, 192, 256, 320]
    assert [x.value for x in events.Scalars("loss/value")] == pytest.approx(
        [x["loss/value"] for x in logged(tmp_path)]
    )
    assert (
        events.Images("eval/video")[0].encoded_image_string == (tmp_path / "final.gif").read_bytes()
    )
    assert not (tmp_path / "error.txt").exists()


def test_a_tracker_that_fails_is_reported_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(TensorBoard, "log", lambda *_: 1 / 0)
    assert fit(tiny_config("tensorboard=true"), folder=tmp_path).summary["step"] == 320
    assert capsys.readouterr().err.count("TensorBoard failed with ZeroDivisionError") == 1


def test_wandb_settings_need_tracking():
    with pytest.raises(ConfigError, match="wandb_entity has no effect here, as track is false"):
        load_config(["wandb_entity=team"])


def test_the_dashboard_plots_figures_that_runs_log(tmp_path):
    spec = json.loads(
        dashboard.workspace("team", "ennead", "Ennead")
        ._to_model()
        .spec.model_dump_json(by_alias=True)
    )
    sections = spec["section"]["panelBankConfig"]["sections"]
    assert [x["name"] for x in sections if x["panels"]] == [
        "Learning",
        "Evaluation",
        "PPO health",
        "Speed",
    ]
    plotted = {
        name
        for x in sections
        for panel in x["panels"]
        for name in panel["config"].get("metrics") or ()
    }
    fit(tiny_config("quiet=true"), folder=tmp_path)
    assert len(plotted) == 17 and plotted <= {name for line in logged(tmp_path) for name in line}
