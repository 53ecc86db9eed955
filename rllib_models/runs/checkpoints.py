"""A checkpoint that vouches for itself.

Its manifest holds the result after which it was made, and the size and digest of every file. While
it is being written or removed it holds a marker and no manifest, and counts as not being there.
"""

import hashlib
import pickletools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from collectgame.settings import UsageError
from rllib_models.runs import layout
from rllib_models.runs.layout import MANIFEST, MODULES, STOCK_FILE, TEAM_FILE, DamagedError
from rllib_models.runs.results import CHECKPOINT, STEPS, Result
from rllib_models.storage import Location, Where

_NAME = re.compile(r"checkpoint_(\d+)")
_INCOMPLETE = ".incomplete"
_CONSTRUCTOR = "class_and_ctor_args.pkl"
# A stock learner on another node writes the team beside its modules.
_TEAM_PLACES = (TEAM_FILE, f"{MODULES}/{TEAM_FILE}")


@dataclass(frozen=True)
class Checkpoint:
    folder: Location

    @classmethod
    def at(cls, folder: Location) -> Self | None:
        """The checkpoint that `folder` is, whatever its name, if it is one."""
        marks = {MANIFEST, TEAM_FILE, STOCK_FILE, _CONSTRUCTOR}
        named = _NAME.fullmatch(folder.name) and folder.is_dir()
        return cls(folder) if named or marks & {*folder.names()} else None

    @classmethod
    def all_in(cls, trial: Location) -> list[Self]:
        """A trial's checkpoints, oldest first. They may have been damaged since they were made."""
        return [cls(folder) for folder in _numbered(trial).values() if not _is_incomplete(folder)]

    @classmethod
    @contextmanager
    def writing(cls, trial: Location, result: Result, scratch: Where) -> Iterator[Path]:
        """A folder to fill. It becomes the trial's newest checkpoint, or else it is removed."""
        remove_incomplete(trial)
        folder = trial / f"checkpoint_{max(_numbered(trial), default=-1) + 1:06d}"
        try:
            (folder / _INCOMPLETE).write_bytes(b"")
            with folder.uploading(scratch) as local:
                yield local
                if Path(local, _TEAM_PLACES[1]).exists():
                    Path(local, _TEAM_PLACES[1]).replace(local / TEAM_FILE)
                Path(local, MANIFEST).unlink(missing_ok=True)  # It must be the last to arrive.
                files = _listing(Location.at(local))
            cls(folder)._write_manifest(result, files)
            cls(folder).verify()
            (folder / _INCOMPLETE).delete()
        except BaseException:
            with suppress(UsageError):
                folder.delete()
            raise

    def seal(self, result: Result) -> None:
        """Vouch for what the folder holds now."""
        self._write_manifest(result, _listing(self.folder))

    def result(self) -> Result:
        """The result after which it was made. Format 1 tells no more than its team's steps."""
        if manifest := self._manifest():
            return manifest["result"]
        if team := self.team():
            from rllib_models import saved  # It brings torch, which most readers do without.

            return {STEPS: saved.read(team)[0].steps_trained}
        return {}

    def team(self) -> Location | None:
        """Its saved team, which has a digest of its own. RLlib's default models make none."""
        return next((file for name in _TEAM_PLACES if (file := self.folder / name).is_file()), None)

    def playable(self) -> Location:
        """Its saved team, or else the settings of its stock algorithm."""
        if team := self.team():
            return team
        if (self.folder / STOCK_FILE).is_file():
            return self.folder / STOCK_FILE
        listed = (self._manifest() or {}).get("files", {})
        missing = self.folder / (STOCK_FILE if STOCK_FILE in listed else TEAM_FILE)
        raise DamagedError.of(missing, "Copy it again, or name an older checkpoint.")

    def read(self, name: str) -> bytes:
        """One of its files, verified."""
        file, listed = self.folder / name, (self._manifest() or {}).get("files", {}).get(name)
        if not file.is_file():
            raise DamagedError.of(file)
        content = file.read_bytes()
        if listed and hashlib.sha256(content).hexdigest() != listed["sha256"]:
            raise DamagedError.of(file)
        return content

    def verify(self, digests: bool = True) -> None:
        """Raise a `DamagedError`, which names a file, unless all that resuming needs is whole.

        Without `digests`, only the sizes are compared.
        """
        sizes, manifest = self.folder.sizes(), self._manifest()
        if manifest is None:
            self._verify_format_1(sizes)
            return
        for name, listed in manifest["files"].items():
            file = self.folder / name
            if sizes.get(name) != listed["size"] or (digests and _digest(file) != listed["sha256"]):
                raise DamagedError.of(file, "")

    def delete(self) -> None:
        (self.folder / _INCOMPLETE).write_bytes(b"")
        (self.folder / MANIFEST).delete()
        self.folder.delete()

    def _manifest(self) -> dict[str, Any] | None:
        file = self.folder / MANIFEST
        return layout.read_json(file, "result", "files", remedy="") if file.exists() else None

    def _write_manifest(self, result: Result, files: dict[str, Any]) -> None:
        manifest = {"format": layout.FORMAT, "steps": result.get(STEPS), "result": result}
        (self.folder / MANIFEST).write_bytes(layout.encoded(manifest | {"files": files}))

    def _verify_format_1(self, sizes: dict[str, int]) -> None:
        """With no manifest to go by, look for each part that RLlib would skip in silence."""
        parts = {"learner_group", "learner_group/learner"}
        needed = [_CONSTRUCTOR, "algorithm_state.pkl", f"{MODULES}/module_state.pkl"]
        parts |= {name.removesuffix(f"/{_CONSTRUCTOR}") for name in sizes if _CONSTRUCTOR in name}
        parts.discard(_CONSTRUCTOR)
        if "env_to_module_connector" not in parts:
            parts.add("env_runner")
        trial = self.folder.parent
        if (trial / layout.TRIAL_FILE).is_file():
            params = layout.read_json(trial / layout.PARAMS_FILE)
            if not self.team():
                layout.read_json(self.playable(), remedy="")
                parts.add(f"{MODULES}/default_policy")
            if params.get("run") in ("DQN", "SAC"):
                needed.append(layout.REPLAY_FILE)
            if "observation_filter" in params and "env_runner" in parts:
                parts.add("env_runner/env_to_module_connector/MeanStdFilter")
        if team := self.team():
            from rllib_models import saved

            try:
                parts |= {f"{MODULES}/{agent}" for agent in saved.read(team)[1]}
            except saved.DamagedTeamError:
                raise DamagedError.of(team, "") from None
        for part in sorted(parts):
            needed.append(f"{part}/{'module_' * part.startswith(MODULES)}state.pkl")
        for name in needed:
            if name not in sizes or not _is_whole_pickle(self.folder / name):
                raise DamagedError.of(self.folder / name, "")


def lost_checkpoint(trial: Location, log: list[Result]) -> Location | None:
    """The last checkpoint that a trial's log names, if it is gone and none is newer."""
    names = [name for result in log if _NAME.fullmatch(name := str(result.get(CHECKPOINT)))]
    newest = max((each.folder.name for each in Checkpoint.all_in(trial)), default="")
    return trial / names[-1] if names and names[-1] > newest else None


def remove_incomplete(trial: Location) -> None:
    """Clear away what a kill has left of a checkpoint that was being written or removed."""
    for folder in filter(_is_incomplete, _numbered(trial).values()):
        folder.delete()


def _numbered(trial: Location) -> dict[int, Location]:
    matches = filter(None, map(_NAME.fullmatch, trial.names()))
    return dict(sorted((int(match[1]), trial / match[0]) for match in matches))


def _is_incomplete(folder: Location) -> bool:
    names = folder.names()
    nothing_yet = all(name.startswith(".") for name in names)
    return MANIFEST not in names and (_INCOMPLETE in names or nothing_yet)


def _listing(folder: Location) -> dict[str, dict[str, Any]]:
    return {
        name: {"size": size, "sha256": _digest(folder / name)}
        for name, size in folder.sizes().items()
        if name != MANIFEST and not name.startswith(".")
    }


def _digest(file: Location) -> str:
    digest = hashlib.sha256()
    with file.open() as stream:
        while chunk := stream.read(2**23):
            digest.update(chunk)
    return digest.hexdigest()


def _is_whole_pickle(file: Location) -> bool:
    """It reads the opcodes to their end, and runs none."""
    content = file.read_bytes()
    try:
        return all(pickletools.genops(content))
    except ValueError:
        return False
