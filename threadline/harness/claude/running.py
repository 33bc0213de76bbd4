"""What running Claude processes say about themselves, in `sessions/PID.json`."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from threadline.core.entry import ResumeEntry
from threadline.system.process import descends_from, identify


class Status(BaseModel):
    pid: int
    session_id: str = Field(alias="sessionId")
    started_ms: float = Field(alias="startedAt")
    changed_ms: float = Field(0, alias="statusUpdatedAt")
    status: str = "unknown"
    waiting_for: str | None = Field(None, alias="waitingFor")

    @property
    def occupied(self) -> bool:
        return self.status in ("busy", "waiting")


def status_file(config_dir: Path, pid: int) -> Path:
    return config_dir / "sessions" / f"{pid}.json"


def read_status(path: Path) -> Status | None:
    # The file is rewritten in place, so a read can fall between the truncation and the write.
    for _ in range(20):
        try:
            return Status.model_validate_json(path.read_bytes())
        except ValidationError:
            continue
        except OSError:
            break
    return None


def rival(entry: ResumeEntry) -> int | None:
    if not entry.config_dir:
        return None
    ours = entry.launch.process if entry.launch else None
    for path in Path(entry.config_dir).glob("sessions/*.json"):
        other = read_status(path)
        if other is None or other.session_id != entry.session_id:
            continue
        # A killed process leaves its file behind. Ours may sit behind a wrapper script.
        mine = ours and descends_from(other.pid, ours.pid)
        if not mine and identify(other.pid, other.started_ms / 1000):
            return other.pid
    return None
