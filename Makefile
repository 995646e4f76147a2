# Each target sets up what it needs in .venv, from the pins in requirements.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint requirements.txt --editable

.PHONY: demo test lint

demo: .venv/service.installed
	$(BIN)/calibrant demo

test: .venv/test.installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(TEST_OPTIONS)

lint: .venv/test.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/service.installed: pyproject.toml requirements.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/test.installed: pyproject.toml requirements.txt | $(BIN)/python
	$(INSTALL) '.[test,lint]'
	touch $@ .venv/service.installed
