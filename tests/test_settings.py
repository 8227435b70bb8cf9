import pytest

from fedtaste.errors import FedTasteError
from fedtaste.methods import create_method
from fedtaste.settings import configure, load_configuration


def test_flags_win_over_variables_and_variables_over_the_file(tmp_path, monkeypatch):
    file = tmp_path / "settings.toml"
    file.write_text("rounds = 1\nseed = 1\nteachers = 1\n")
    monkeypatch.setenv("FEDTASTE_ROUNDS", "2")
    monkeypatch.setenv("FEDTASTE_SEED", "2")
    settings = load_configuration({"rounds": "3"}, file)
    assert (settings.rounds, settings.seed, settings.teachers) == (3, 2, 1)


def test_a_file_saved_on_windows_and_spelt_like_the_flags_reads_the_same(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_bytes(b'\xef\xbb\xbfLocal-Epochs = 2\r\n\r\nmethod = "fedavg "\r\n')
    assert load_configuration({}, file) == configure({"local_epochs": 2, "method": "fedavg"})


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert configure({"cache_dir": "~/cache"}).cache_dir == tmp_path / "cache"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"round = 3", "round in .* is not a setting. Did you mean rounds?"),
        (b"rounds = 0", "rounds in .* cannot be 0"),
        (b"rounds = true", "rounds in .* cannot be True"),
        (b"participation = nan", "participation in .* cannot be nan"),
        (b"alpha = 0,5", "not valid TOML.*line 1"),
        (b"local-epochs = 1\nlocal_epochs = 2", "twice"),
        ("seed = 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, contents, message):
    file = tmp_path / "settings.toml"
    file.write_bytes(contents)
    with pytest.raises(FedTasteError, match=message):
        load_configuration({}, file)


def test_a_misspelt_variable_is_refused_but_other_programs_variables_are_not(monkeypatch):
    monkeypatch.setenv("FEDTASTE_AGGREGATOR_SERVICE_HOST", "10.0.0.1")
    assert load_configuration({}).rounds == 50
    monkeypatch.setenv("FEDTASTE_MIN_GROUPS", "9")
    with pytest.raises(FedTasteError, match="FEDTASTE_MIN_GROUPS is not a setting"):
        load_configuration({})


def test_a_methods_defaults_give_way_to_the_users_even_at_the_general_default():
    general = configure({}).participation
    assert create_method(configure({"method": "fedsage"})).settings.participation != general
    given = configure({"method": "fedsage", "participation": general})
    assert create_method(given).settings.participation == general
