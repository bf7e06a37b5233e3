import pytest
from hypothesis import given
from hypothesis import strategies as st

from npopt import InputError
from npopt.settings.reading import load_study, parse_override, shipped_studies
from npopt.settings.study import Settings
from npopt.study import preparation

CLEAN = 'name = "étude 1"\n[operating_point]\npfa = 1e-6\n[space]\ntsnr_db = [0, 20]\n[search]\ntrials = 20\n'


def load(tmp_path, content, **overrides):
    path = tmp_path / "my study.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    study = load_study(path, overrides)
    for cell in study.cells:
        preparation.check(cell.settings)
    return study


def test_the_defaults_are_the_paper_study_and_the_name_is_the_stem(tmp_path):
    assert load_study("paper").cells[0].settings == Settings()
    assert load(tmp_path, "").name == "my study"


@pytest.mark.parametrize("name", shipped_studies())
def test_shipped_studies_load(name):
    assert load_study(name).name == name


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("1e-6", "1E-6"),
        CLEAN.replace("20", "20.0"),
        CLEAN.replace("é", "e\u0301"),
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[search]\ntrails = 5", r"search.trails = 5: .*did you mean search.trials"),
        ("[Search]\ntrials = 5", "lower case"),
        ("[scenario]\nN = 5", "lower case, so write scenario.n"),
        ("pfa = 1e-3", "did you mean operating_point.pfa"),
        ("[operating_point]\npfa = 0", r"operating_point.pfa = 0: use a value from 1e-12 to 0.1"),
        ("[operating_point]\npfa = nan", "operating_point.pfa = NaN"),
        ("[operating_point]\npd = 0.5\nsnr_db = 3", "keep one"),
        ("[operating_point]\npfa = 0,001", "decimal comma"),
        ('[operating_point]\npfa = "0,001"', "decimal comma; write 0.001"),
        ("[space]\ntsnr_db = [0,5, 20]", "point, not a comma"),
        ("[space]\ntsnr_db = [20, 0]", r"space.tsnr_db = \[20, 0\]: .*write \[0, 20\]"),
        ("[space]\nt_h0 = [0, 1]", "t_h0 reaches 1 and space.t_h1 starts at 0.5"),
        ("[space]\np_h1 = [0, 1]", r"space.p_h1 = \[0, 1\]"),
        ('[scenario]\nkind = "rice"', 'scenario.kind = "rice": unknown scenario; choose from .*gaussian'),
        ('[scenario]\nkind = "known-signal"\nnoise = "student-t"\ndof = 2', "scenario.dof = 2"),
        ("[scenario]\nn = true", "use a number"),
        ("[scenario]\nn = 1e9", "use a value from 1 to 4_096"),
        ("[network]\nhidden = [4096, 4096]", "network.hidden .* weights"),
        ("[network]\nactivation = relu", "in quotes"),
        ("[search]\ntrials = 10_000_000", "search.trials"),
        ("[measurement]\nsamples = 1e12", "measurement.samples"),
        ("search:\n  trials: 5", "YAML"),
        ('name = "../x"', "a name starts with"),
        ('name = "<script>"', "a name starts with"),
        ('name = "=1+1"', "a name starts with"),
        ('[sweep]\n"scenario.n" = 8', "give a list"),
        ('[sweep]\n"scenario.m" = [8]', "scenario.m = 8: unknown key"),
        (f'[sweep]\nseed = {list(range(100))}\n"scenario.n" = {list(range(1, 100))}', "9_900 cells"),
        ("seed = 1".encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_mistakes_are_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content)


def test_setting_the_snr_clears_the_pd_and_back():
    point = load_study("paper", {"operating_point.snr_db": 3}).cells[0].settings.operating_point
    assert (point.pd, point.snr_db) == (None, 3)


def test_sweeps_expand_in_order_and_an_override_ends_one(tmp_path):
    text = '[sweep]\n"scenario.n" = [8, 16]\nnetwork.hidden = [[4], [4, 4]]'
    cells = load(tmp_path, text).cells
    assert [(c.settings.scenario.n, len(c.settings.network.hidden)) for c in cells] == [
        (8, 1),
        (8, 2),
        (16, 1),
        (16, 2),
    ]
    assert [c.settings.scenario.n for c in load(tmp_path, text, **{"scenario.n": 3}).cells] == [3, 3]


def test_overrides_take_toml_or_bare_text():
    parsed = [parse_override(text)[1] for text in ("a=1e-3", "a=[1, 2]", "a=relu", "name=007", "name=12")]
    assert parsed == [0.001, [1, 2], "relu", "007", "12"]


VALUES = st.recursive(
    st.integers() | st.floats() | st.text(max_size=5) | st.booleans(), lambda inner: st.lists(inner, max_size=3)
)
KEYS = [
    "name",
    "seed",
    "scenario",
    "scenario.kind",
    "scenario.class",
    "space.p_h1",
    "space.activation",
    "network.hidden",
    "sweep.seed",
]


@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3))
def test_any_override_loads_or_is_refused_politely(overrides):
    try:
        study = load_study("paper", overrides)
    except InputError as refusal:
        assert any(key.rpartition(".")[2] in str(refusal) or key.partition(".")[0] in str(refusal) for key in overrides)
    else:
        assert type(study).model_validate_json(study.model_dump_json(by_alias=True)) == study


@pytest.mark.parametrize(("key", "value"), [("cnr_db", 60), ("shape", 0.01), ("clutter", "x")])
def test_a_key_that_is_spelt_like_the_kind_is_not_blamed_for_another(key, value):
    with pytest.raises(InputError, match=f"^scenario.{key} = "):
        load_study("paper", {"scenario.kind": "clutter", "scenario.clutter": "k", f"scenario.{key}": value})
