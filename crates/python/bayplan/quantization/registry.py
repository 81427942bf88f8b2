"""The operators that can be quantised, which libraries list when they are imported."""

IntegerOpsRegistry: dict[str, type] = {}
QDQRegistry: dict[str, type] = {}
QLinearOpsRegistry: dict[str, type] = {}
