# Checks each pull request, and builds, gates and pushes each release on main.
# It runs on GitHub Actions and on Gitea. Set in the repository:
#
#   variables  IMGBUILD   where pip finds imgbuild: a git URL with a commit, or a wheel
#              REGISTRY   the repository to push to, such as ghcr.io/team/vllm, or team/vllm on Docker Hub
#   secrets    REGISTRY_USER and REGISTRY_PASSWORD, if the registry wants a login. GHCR needs neither
#              GIT_TOKEN, if sources are in other private repositories on this server
#
# A pull request runs its own copy of this file, and can name the self-hosted runner there.
# Nothing here can prevent that: restrict the runner itself, as imgbuild's docs/guides/ci.md says.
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
  # GitHub throttles anonymous fetches. Git gets the token for this server alone, and the empty
  # helper turns off the runner's own, which might save it.
  GIT_TOKEN: ${{ secrets.GIT_TOKEN || secrets.GITHUB_TOKEN }}
  GIT_CONFIG_COUNT: "2"
  GIT_CONFIG_KEY_0: credential.${{ github.server_url }}.helper
  GIT_CONFIG_VALUE_0: ""
  GIT_CONFIG_KEY_1: credential.${{ github.server_url }}.helper
  GIT_CONFIG_VALUE_1: '!f() { echo username=x-access-token; echo "password=$GIT_TOKEN"; }; f'

jobs:
  check:
    # A pull request may bring patch scripts, so it is checked on a disposable machine.
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with: {fetch-depth: 2, persist-credentials: false}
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
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - name: Install imgbuild
        run: |
          python3 -m venv "$RUNNER_TEMP/imgbuild"
          "$RUNNER_TEMP/imgbuild/bin/pip" install --quiet "$IMGBUILD"
          echo "$RUNNER_TEMP/imgbuild/bin" >>"$GITHUB_PATH"
      - name: Log in to the registry
        id: login
        env:
          LOGIN: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
          JOB_TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          server=docker.io
          if [[ $REGISTRY =~ ^(localhost|[^/]*[.:][^/]*)/ ]]; then server=${BASH_REMATCH[1]}; fi
          if [[ -z $LOGIN && $server == ghcr.io && -z ${GITEA_ACTIONS:-} ]]; then
            LOGIN=$GITHUB_ACTOR
            export PASSWORD=$JOB_TOKEN
          fi
          if [[ -n $LOGIN ]]; then
            printenv PASSWORD | docker login --username "$LOGIN" --password-stdin "$server"
            echo "server=$server" >>"$GITHUB_OUTPUT"
          fi
        shell: bash
      - name: Build, gate and push
        run: |
          for lock in versions/*.lock.json; do
            imgbuild build --locked --push "$REGISTRY" "$(basename "$lock" .lock.json)"
          done
      - name: Log out of the registry
        if: always()
        env:
          SERVER: ${{ steps.login.outputs.server }}
        run: if [ -n "$SERVER" ]; then docker logout "$SERVER"; fi
      - name: Summarise the gates and scores
        if: ${{ !cancelled() }}
        run: find .imgbuild -maxdepth 2 -name summary.md -exec cat {} + | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Gather the receipts, bills of materials and logs
        if: ${{ !cancelled() }}
        run: cp -r .imgbuild reports
      - if: ${{ !cancelled() && !env.GITEA_ACTIONS }}
        uses: actions/upload-artifact@v7
        with: {name: reports, path: reports}
      # GitHub's action refuses other servers, and this fork of it does not.
      - if: ${{ !cancelled() && env.GITEA_ACTIONS }}
        uses: christopherhx/gitea-upload-artifact@v4
        with: {name: reports, path: reports}
