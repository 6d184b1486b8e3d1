# Checks each pull request, and builds, gates and pushes each release on main.
# It runs on GitHub Actions and on Gitea. Set in the repository:
#
#   variables  IMGBUILD   where pip finds imgbuild: a git URL with a commit, or a wheel
#              REGISTRY   the repository to push to, such as registry.example.com/team/vllm
#   secrets    REGISTRY_USER and REGISTRY_PASSWORD, if the registry wants a login
name: images

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  IMGBUILD: ${{ vars.IMGBUILD }}
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    # A pull request may bring patch scripts, so it never runs on the GPU machine.
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
      - name: Install imgbuild
        run: |
          python3 -m venv "$RUNNER_TEMP/imgbuild"
          "$RUNNER_TEMP/imgbuild/bin/pip" install --quiet "$IMGBUILD"
          echo "$RUNNER_TEMP/imgbuild/bin" >>"$GITHUB_PATH"
      - name: Check every release
        run: imgbuild check --locked
      - name: Summarise what changes
        if: ${{ !cancelled() }}
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          git fetch --quiet --depth=1 origin "$BASE"
          for lock in versions/*.lock.json; do
            git show "$BASE:$lock" >"$RUNNER_TEMP/before.json" || continue
            imgbuild diff --markdown "$RUNNER_TEMP/before.json" "$(basename "$lock" .lock.json)"
          done | tee -a "$GITHUB_STEP_SUMMARY"

  build:
    if: github.event_name == 'push'
    runs-on: [self-hosted, linux, ARM64]
    timeout-minutes: 360
    concurrency: images
    steps:
      - uses: actions/checkout@v4
      - name: Install imgbuild
        run: |
          python3 -m venv "$RUNNER_TEMP/imgbuild"
          "$RUNNER_TEMP/imgbuild/bin/pip" install --quiet "$IMGBUILD"
          echo "$RUNNER_TEMP/imgbuild/bin" >>"$GITHUB_PATH"
      - name: Log in to the registry
        env:
          LOGIN: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          if [ -n "$LOGIN" ]; then
            printenv PASSWORD | docker login --username "$LOGIN" --password-stdin "${REGISTRY%%/*}"
          fi
      - name: Build, gate and push
        run: |
          for lock in versions/*.lock.json; do
            imgbuild build --locked --push "$REGISTRY" "$(basename "$lock" .lock.json)"
          done
      - name: Gather the receipts, bills of materials and logs
        if: ${{ !cancelled() }}
        run: cp -r .imgbuild reports
      - if: ${{ !cancelled() && !env.GITEA_ACTIONS }}
        uses: actions/upload-artifact@v4
        with: {name: reports, path: reports}
      # GitHub's action refuses other servers, and this fork of it does not.
      - if: ${{ !cancelled() && env.GITEA_ACTIONS }}
        uses: christopherhx/gitea-upload-artifact@v4
        with: {name: reports, path: reports}
