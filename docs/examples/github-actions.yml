# Copy to .github/workflows/cloche.yml. It needs the secret ANTHROPIC_API_KEY, and the variables
# SOURCE_OF_CLOCHE (the git URL of cloche's source) and REVISION_OF_CLOCHE (a commit of it).
name: cloche

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

concurrency:
  group: cloche

permissions:
  contents: write
  # For `--deliver pr`:
  # pull-requests: write
  # For GitHub Issues as the backlog:
  # issues: write

jobs:
  burn-down:
    runs-on: ubuntu-latest
    # Longer than `--max-time`, so that cloche ends by itself and pushes its notes.
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0

      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/cloche
          key: cloche-${{ runner.os }}-${{ runner.arch }}-${{ vars.REVISION_OF_CLOCHE }}

      - name: Install cloche
        if: steps.cache.outputs.cache-hit != 'true'
        env:
          SOURCE: ${{ vars.SOURCE_OF_CLOCHE }}
          REVISION: ${{ vars.REVISION_OF_CLOCHE }}
        run: cargo install --locked --git "$SOURCE" --rev "$REVISION" --bin cloche cloche

      - name: Install the agent
        run: npm install --global @anthropic-ai/claude-code

      - name: Burn down the backlog
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GITHUB_TOKEN: ${{ github.token }}
        # Exit 1 (a task needs a person) and 4 (a cap was reached) are an ordinary night.
        run: |
          cloche loop --continue -j 2 --deliver push --max-time 4h || status=$?
          case ${status:-0} in 0 | 1 | 4) ;; *) exit "$status" ;; esac

      - name: Report
        if: always()
        run: cloche report -o cloche-report/index.html -o cloche-report/report.json

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: cloche-report
          path: cloche-report
