import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectgame.settings import UsageError
from collectgame.yaml_file import MAX_BYTES, parse_yaml, read_yaml


def bomb(level):
    return "a0: &a0 {x: 1}\n" + "".join(level(n, f"*a{n - 1}") for n in range(1, 40))


def test_numbers_are_read_as_people_write_them():
    values = parse_yaml("[1e-4, 1e6, 1_000_000, 010, no, '3']", "text")
    assert values == [0.0001, 1e6, 1_000_000, 10, "no", "3"]


def test_a_file_saved_on_windows_is_read_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.yaml").write_bytes("\ufeffname: café\r\nsizes:\r\n- 1\r\n".encode())
    assert read_yaml("~/a.yaml") == {"name": "café", "sizes": [1]}


def test_aliases_and_merges_give_independent_copies():
    values = parse_yaml("a: &a {sizes: [1], lr: 1}\nb: *a\nc: {<<: *a, lr: 2}", "text")
    values["a"]["sizes"].append(2)
    assert values["b"] == {"sizes": [1], "lr": 1}
    assert values["c"] == {"sizes": [1], "lr": 2}


def test_an_emoji_escaped_by_json_is_one_character():
    assert parse_yaml(json.dumps({"name": "🎥"}), "text") == {"name": "🎥"}


def test_an_empty_text_is_none():
    assert parse_yaml("# nothing\n", "text") is None


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text("a é:#-\n"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("ab: "), inner),
        max_leaves=8,
    ),
    st.sampled_from([None, 2, "\t"]),
)
def test_json_is_read_as_json(value, indent):
    assert parse_yaml(json.dumps(value, indent=indent), "text") == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", "line 2: the key 'a' is repeated"),
        ("x: &x {b: 1}\ny:\n  <<: *x\n  a: 1\n  a: 2", "line 5: the key 'a' is repeated"),
        ("a: 1\nb: c: d", "line 2: mapping values"),
        ("a:\n\tb: 1", "line 2: a tab cannot indent"),
        ("a: 1\n---\nb: 1", "line 2: expected a single document"),
        ("a: 1\nb: !!python/name:math.pi", "line 2: .*python/name"),
        ("a: &a [*a]", "line 1: .*contains itself"),
        ("```yaml\na: 1\n```", "line 1: .*Markdown fence"),
        ("a: *b", "line 1: .*undefined alias"),
        ("a: {{b}}", "line 1: a key must be"),
        ("a: 2024-13-01", "month"),
        pytest.param("[" * 2000, "line 1: values are nested more than 64 deep.$", id="deep"),
        pytest.param(bomb(lambda n, a: f"a{n}: &a{n} [{a}, {a}]\n"), "100,000", id="aliases"),
        pytest.param(
            bomb(lambda n, a: f"a{n}: &a{n} {{<<: [{a}, {a}]}}\n"), "100,000", id="merges"
        ),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(UsageError, match=rf"^my\.yaml.*{message}"):
        parse_yaml(text, "my.yaml")


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), ("a: 1".encode("utf-16"), "UTF-8"), (b"#" * (MAX_BYTES + 1), "large")],
    ids=["missing", "utf-16", "large"],
)
def test_an_unreadable_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "my.yaml").write_bytes(content)
    with pytest.raises(UsageError, match=rf"my\.yaml.*{message}"):
        read_yaml(tmp_path / "my.yaml")


@pytest.mark.parametrize(
    "typed",
    ["a:~1\nb:\n  - x", "a~: 1\nb:\n  - x", "a: 1~\nb:~\n~~-~x", "a: 1~# one\nb: [~x~]"],
)
@pytest.mark.parametrize("space", ["\u00a0", "\u202f"])
def test_a_no_break_space_between_the_parts_is_a_space(typed, space):
    assert parse_yaml(typed.replace("~", space), "text") == {"a": 1, "b": ["x"]}


def test_a_no_break_space_inside_a_value_stays():
    values = parse_yaml("a: my\u00a0map.txt\nb: 'oui\u00a0!'", "text")
    assert values == {"a": "my\u00a0map.txt", "b": "oui\u00a0!"}
