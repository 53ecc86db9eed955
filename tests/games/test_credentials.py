import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from collectgame.credentials import (
    masked,
    refuse_literals,
    scrubbed,
    without_logins,
    without_secrets,
)
from collectgame.registry import make_games
from collectgame.settings import UsageError

LOCKED = "tests.toy_games:Locked"


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": "hunter2"},
        {"openaiApiKey": "hunter2"},
        {"HF_TOKEN": "hunter2"},
        {"aws-secret-access-key": "hunter2"},
        {"server": {"password": 271828}},
        {"accounts": [{"client_secret": "hunter2"}]},
        {"headers": {"Authorization": "Bearer hunter2"}},
        {"token": {"grid_search": ["hunter2", "hunter22"]}},
        {"credentials": {"user": "bob", "phrase": "hunter2"}},
        {"api_key": {"from_env": "KEY", "default": "hunter2"}},
        {"db_pass": "hunter2"},
        {"levels": "https://hunter2@host/levels.git"},
        {"dsn": "host=db password=hunter2"},
        {"database": "postgres://me:hunter2@host/db"},
        {"url": "https://host/play?level=1&api_key=hunter2"},
    ],
)
def test_a_secret_written_out_is_refused_and_never_shown(settings):
    with pytest.raises(UsageError, match=rf"env_config\.{next(iter(settings))}.*from_env") as error:
        refuse_literals(settings, "env_config")
    assert not any(secret in f"{error.value}{masked(settings)}" for secret in ("hunter", "271828"))


def test_the_rules_of_a_game_are_not_taken_for_secrets():
    settings = {"secret": 3, "num_tokens": 5, "key": "gold", "pad_token": "<pad>", "token": None}
    settings |= {"password_file": "a.txt", "secret_goal": "left", "url": "http://host:80/a@b"}
    settings |= {"api_key": {"from_env": "KEY"}, "pass": True}
    settings |= {"credentials": {"user": "bob", "password": {"from_env": "KEY"}}}
    refuse_literals(settings, "env_config")
    assert masked(settings) == settings


def test_moving_a_secret_into_a_variable_changes_no_setting():
    def settings(secret, user="bob"):
        return without_secrets({"token": secret, "accounts": [{"user": user, "password": secret}]})

    assert settings("hunter2") == settings({"from_env": "KEY"}) != settings("hunter2", "eve")


@given(st.text("abcXYZ7/+@:=%", min_size=4))
@example("7/abc")
def test_a_login_is_hidden_whatever_its_key_holds(key):
    assert without_logins(f"at s3://ID:{key}@bucket/x.") == "at s3://***@bucket/x."


def test_a_variable_reaches_the_game_and_not_its_settings(monkeypatch):
    settings = {"api_key": {"from_env": "GAME_KEY"}}
    with pytest.raises(UsageError, match="GAME_KEY, which is not set"):
        make_games(LOCKED, settings, 1)
    monkeypatch.setenv("GAME_KEY", "hunter2-valid")
    assert make_games(LOCKED, settings, 1).settings == settings
    monkeypatch.setenv("GAME_KEY", "hunter3")
    with pytest.raises(PermissionError, match="hunter3") as error:
        make_games(LOCKED, settings, 1)
    assert scrubbed(str(error.value)) == "The server refused the key $GAME_KEY."
    monkeypatch.setenv("GAME_KEY", key := "a\\b/é-valid")
    make_games(LOCKED, settings, 1)
    assert scrubbed(f"{key!r} {json.dumps(key)}") == "'$GAME_KEY' \"$GAME_KEY\""
