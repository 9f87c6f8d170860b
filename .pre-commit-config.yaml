# These use the tools of `make setup`, so they are the versions that CI runs.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: .venv/bin/ruff check --fix
        language: system
        types_or: [python, pyi, jupyter]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types_or: [python, pyi, jupyter]
      - id: clang-format
        name: clang-format
        entry: .venv/bin/clang-format -i
        language: system
        types: [c]
