name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # One test runs the first release.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      # A runner guarantees 14 GB of disk, and torch's CUDA build needs 9 GB while it installs.
      - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: bash .ci/run

  # The parts that a learner uses, installed as a learner would. The grading sandbox needs Linux.
  systems:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}, torch ${{ matrix.torch }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", torch: "2.10.*" }
          - { os: ubuntu-latest, python: "3.14", torch: "2.14.*" }
          - { os: windows-latest, python: "3.12", torch: "2.13.0" }
          - { os: macos-latest, python: "3.13", torch: "2.13.0" }
    defaults:
      run:
        shell: bash
    env:
      TORCH: torch==${{ matrix.torch }}
      PYTHON: ${{ startsWith(matrix.os, 'windows') && '.venv/Scripts/python' || '.venv/bin/python' }}
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python learn.py --torch "$TORCH" --no-launch
      - run: python learn.py --torch "$TORCH" --set-up dev
      - run: >-
          "$PYTHON" -m pytest -n auto --dist loadscope -m "not (browser or trial or gpu or hollow)"
          tests/learner tests/checks tests/lessons tests/simulator

  # Every standalone lesson, on the IPython that Colab has.
  standalone:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: make .venv/.dev .venv-colab/.colab
      - run: .venv/bin/pytest -m "trial and not (gpu or hollow)" tests/learner/test_standalone.py
      - run: .venv/bin/hostwait release --standalone dist/standalone
      - uses: actions/upload-artifact@v4
        with:
          name: standalone
          path: dist/standalone
          if-no-files-found: error

  # Publishes the standalone lessons on their own branch, where Colab and Kaggle can open them.
  publish:
    if: github.event_name == 'push'
    needs: [test, standalone]
    runs-on: ubuntu-latest
    timeout-minutes: 5
    concurrency: publish
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - run: git switch --orphan standalone
      - uses: actions/download-artifact@v4
        with:
          name: standalone
      - run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git add --all
          git commit --message "Publish the standalone notebooks of $GITHUB_SHA"
          git push --force origin standalone
