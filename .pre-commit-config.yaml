# The hooks use the versions that scripts/install --dev pins, so they agree with scripts/test.
repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff, entry: .venv/bin/ruff check --fix, language: system, types: [python]}
      - {id: format, name: ruff format, entry: .venv/bin/ruff format, language: system, types: [python]}
      - {id: mypy, name: mypy, entry: .venv/bin/mypy, language: system, types: [python], pass_filenames: false}
      - {id: imports, name: import rules, entry: .venv/bin/lint-imports, language: system, types: [python], pass_filenames: false}
