"""The Control deployment."""

import time

from deployments.config import AppConfig
from deployments.messages import ModelState, ModelStatus, ReplicaReport

_REPORT_LIFETIME_S = 10


class Control:
    def __init__(self, config: AppConfig) -> None:
        self._names = [model.name for model in config.models]
        self._reports: dict[str, tuple[float, ReplicaReport]] = {}
        self._errors: dict[str, str | None] = {}

    async def report(self, report: ReplicaReport) -> None:
        self._reports[report.id] = time.monotonic(), report
        if report.state != "loading":
            self._errors[report.model] = report.error

    async def statuses(self) -> dict[str, ModelStatus]:
        oldest = time.monotonic() - _REPORT_LIFETIME_S
        self._reports = {key: entry for key, entry in self._reports.items() if entry[0] > oldest}
        return {name: self._status(name) for name in self._names}

    def _status(self, name: str) -> ModelStatus:
        serving = [report for _, report in self._reports.values() if (report.model, report.state) == (name, "serving")]
        error = self._errors.get(name)
        state: ModelState = "serving" if serving else "failed" if error else "loading"
        return ModelStatus(state, error, serving)
