"""One contract for every stage."""

import pytest

from memory_engine import MemoryEngine
from personas.config import Settings
from personas.stage import STAGES
from personas.store.run_folder import RunFolder
from personas.training.progress import Progress, declared
from support import ROOT, personas

ORDER = list(STAGES)


@pytest.fixture(params=STAGES)
def stage(request):
    return STAGES[request.param]


def test_it_follows_what_it_reads_and_can_be_called(stage, capsys):
    assert all(ORDER.index(earlier) < ORDER.index(stage.name) for earlier in stage.after)
    assert callable(stage.code.perform)
    command = stage.part_of or stage.name
    assert f'job("{command}")' in (ROOT / f"jobs/{command}.py").read_text()
    personas(command, "--help")
    assert f"usage: personas {command}" in capsys.readouterr().out


def test_it_records_its_settings_and_any_other_value_outdates_it(stage, run):
    folder = RunFolder.open(str(run))
    if stage.on_request:
        assert Progress(MemoryEngine(), folder).fault(stage.name) == "has not finished"
        return
    record, progress = folder.stages[stage.name], Progress(MemoryEngine(), folder)
    assert progress.fault(stage.name) is None
    assert set(record["tables"]) <= set(stage.tables)
    assert all(any(key.startswith(each) for key in record["settings"]) for each in stage.settings)
    for key in declared(stage, Settings()):
        record["settings"][key] = "an earlier default"
        assert key in progress.fault(stage.name)


def test_every_setting_that_shapes_a_result_belongs_to_a_stage():
    used = {key for stage in STAGES.values() for key in declared(stage, Settings())}
    assert set(Settings().leaves()) - used == {"device"}
