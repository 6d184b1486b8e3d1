# Each night, moves sources to the newest commits on which their patches fit, and opens or updates
# one pull request. It runs on GitHub Actions and on Gitea. Set in the repository:
#
#   variables  IMGBUILD     where pip finds imgbuild: a git URL with a commit, or a wheel
#              FOLLOW       what to bump, such as "r27:vllm r27:b12x". Default: each locked source with a ref
#   secrets    READ_TOKEN   a read-only token, if sources are in private repositories on this server
#              WRITE_TOKEN  on Gitea, whose job token cannot open a pull request: a token with write:repository
#   on GitHub  Settings > Actions > General > Allow GitHub Actions to create and approve pull requests
#
# Patch scripts may run upstream's code. So `bump` is given no token that can write, and `propose`
# runs nothing that comes from `bump`. Keep them as two jobs, each on a disposable machine.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *" # UTC
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

defaults:
  run:
    shell: bash

jobs:
  bump:
    if: github.ref_name == 'main'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    # These are outputs and not an artifact, so that `propose` unpacks no untrusted archive.
    outputs:
      report: ${{ steps.pack.outputs.report }}
      changes: ${{ steps.pack.outputs.changes }}
      failed: ${{ steps.bump.outputs.failed }}
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - name: Install imgbuild
        env:
          IMGBUILD: ${{ vars.IMGBUILD }}
        run: |
          python3 -m venv "$RUNNER_TEMP/imgbuild"
          "$RUNNER_TEMP/imgbuild/bin/pip" install --quiet "$IMGBUILD"
          echo "$RUNNER_TEMP/imgbuild/bin" >>"$GITHUB_PATH"
      - name: Bump each source
        id: bump
        env:
          FOLLOW: ${{ vars.FOLLOW }}
          READ_TOKEN: ${{ secrets.READ_TOKEN }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.${{ github.server_url }}.helper
          GIT_CONFIG_VALUE_0: '!f() { [ -z "$READ_TOKEN" ] || printf "username=x-access-token\npassword=%s\n" "$READ_TOKEN"; }; f'
        run: |
          # Gitea's runner may put tokens in every step. Upstream's text must not command the runner.
          unset GITHUB_TOKEN GITEA_TOKEN ACTIONS_RUNTIME_TOKEN
          echo "::stop-commands::$(cat /proc/sys/kernel/random/uuid)"

          sources_with_a_ref() {
            jq -r '(input_filename | ltrimstr("versions/") | rtrimstr(".lock.json")) as $release
              | .sources // {} | to_entries[] | select(.value.ref) | "\($release):\(.key)"' versions/*.lock.json
          }
          pairs=${FOLLOW:-$(sources_with_a_ref)}
          out=$RUNNER_TEMP/stdout err=$RUNNER_TEMP/stderr
          touch "$RUNNER_TEMP"/{moved,failed}

          for pair in $pairs; do
            echo "== $pair"
            if imgbuild bump "${pair%:*}" "${pair#*:}" --fit >"$out" 2>"$err"; then
              before=$(git write-tree)
              git add versions
              if ! git diff --cached --quiet "$before"; then
                { echo "== $pair"; cat "$out"; echo; } >>"$RUNNER_TEMP/moved"
              fi
            elif [[ -z $FOLLOW ]] && grep -q "^error: ${pair#*:} has the pin of" "$err"; then
              continue # A source with `from` moves with the one that it names.
            else
              git restore versions
              git clean --quiet --force versions
              { echo "== $pair FAILED"; cat "$out"; sed -n '/^error/,$p' "$err"; echo; } >>"$RUNNER_TEMP/failed"
              echo failed=true >>"$GITHUB_OUTPUT"
            fi
            cat "$err" "$out"
          done
      - name: Pack the report and the changes
        id: pack
        run: |
          git diff --cached >"$RUNNER_TEMP/changes"
          cd "$RUNNER_TEMP"
          cat failed moved >report
          truncate --size='<64000' report
          for name in report changes; do
            [[ -s $name ]] || continue
            packed=$(gzip -9 <"$name" | base64 --wrap=0)
            if ((${#packed} > 130000)); then # Linux's limit for one environment variable.
              echo "::error::Too many $name for one pull request. Name fewer sources in FOLLOW."
              exit 1
            fi
            echo "$name=$packed" >>"$GITHUB_OUTPUT"
          done

  propose:
    needs: bump
    if: needs.bump.outputs.report != ''
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    env:
      BRANCH: imgbuild/nightly
      BOT: nightly@imgbuild.invalid
    steps:
      - uses: actions/checkout@v6
        with: {fetch-depth: 0, persist-credentials: false}
      - name: Write the description
        env:
          REPORT: ${{ needs.bump.outputs.report }}
        run: |
          # The report quotes upstream. Indented, it is a code block that no text can end. A squash merge
          # may copy it into a commit, so a zero-width space also breaks each @name and issue number.
          cd "$RUNNER_TEMP"
          gap=$'\xe2\x80\x8b'
          base64 --decode <<<"$REPORT" | gunzip | tr -d '\000-\010\013-\037' |
            sed -E "s,(^|\W)@,&$gap,g; s,(#|!|GH-|/issues/|/pulls?/)([0-9]),\1$gap\2,gI; s,^,    ," >report
          {
            printf 'The nightly bump of each source to the newest commit on which its patches fit.\n\n'
            head --bytes=60000 report # GitHub takes 65,536 characters.
            if (($(wc --bytes <report) > 60000)); then printf '\n\nThe rest is in the log of the run.'; fi
            printf '\n\nOnce you push to this branch, the nightly job leaves it alone.'
          } >body
          cat body >>"$GITHUB_STEP_SUMMARY"
      - name: Commit the changes, if they are only to releases and locks
        if: needs.bump.outputs.changes != ''
        env:
          CHANGES: ${{ needs.bump.outputs.changes }}
        run: |
          echo "::stop-commands::$(cat /proc/sys/kernel/random/uuid)"
          # They go only into git's index, so the working tree still shows what main has.
          base64 --decode <<<"$CHANGES" | gunzip | git apply --cached --whitespace=nowarn 2>&1
          is_release_file() {
            [[ $1 =~ ^(versions/[[:alnum:]_][[:alnum:]_.+-]*)\.(yaml|yml|lock\.json)$ ]] &&
              [[ -f ${BASH_REMATCH[1]}.yaml || -f ${BASH_REMATCH[1]}.yml || -f ${BASH_REMATCH[1]}.lock.json ]]
          }
          git diff --cached --raw --no-renames | while read -r _ mode _ _ _ file; do
            if [[ $mode != 100* ]] || ! is_release_file "$file"; then
              echo "Refused: $file must be a regular file, and an existing release or its lock."
              exit 1
            fi
          done
          git -c user.name=imgbuild -c user.email="$BOT" commit --quiet --message="Follow upstream"
      - name: Open or update the pull request
        if: needs.bump.outputs.changes != ''
        env:
          TOKEN: ${{ secrets.WRITE_TOKEN || secrets.GITHUB_TOKEN }}
          PULLS: ${{ github.api_url }}/repos/${{ github.repository }}/pulls
          BASE: ${{ github.ref_name }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.${{ github.server_url }}.helper
          GIT_CONFIG_VALUE_0: '!f() { echo username=x-access-token; echo "password=$TOKEN"; }; f'
        run: |
          echo "::stop-commands::$(cat /proc/sys/kernel/random/uuid)"
          body=$RUNNER_TEMP/body reply=$RUNNER_TEMP/reply
          api() {
            curl --silent --show-error --fail-with-body --max-time 60 --output "$reply" \
              --header "Authorization: token $TOKEN" --header "Content-Type: application/json" "$@" ||
              { cat "$reply"; exit 1; }
          }
          say() { printf '\n\n%s\n' "$1" | tee -a "$GITHUB_STEP_SUMMARY"; }
          change_of() { git show --raw --no-abbrev --format= "$1"; }

          # Gitea cannot filter by branch, and a fork's branch may have the same name.
          for ((page = 1; ; page++)); do
            api "$PULLS?state=open&page=$page"
            pull=$(jq '.[] | select(.head.ref == env.BRANCH and .base.ref == env.BASE
              and .head.repo.id == .base.repo.id)' "$reply")
            if [[ $pull || $(jq length "$reply") == 0 ]]; then break; fi
          done

          # Each commit that main lacks must have this job as both author and committer.
          tip=$(git rev-parse --quiet --verify "refs/remotes/origin/$BRANCH" || true)
          if [[ $tip && $(git log --format='%ae%n%ce' "HEAD..$tip" | grep -cvxF "$BOT") != 0 ]]; then
            say "Not proposed: $BRANCH has someone's own commits. Merge them, or delete the branch."
            if [[ $pull ]]; then exit 0; else exit 1; fi # With no pull request, nobody would notice.
          fi

          if [[ -z $tip || $(change_of "$tip") != "$(change_of HEAD)" ]]; then
            git push --force-with-lease="$BRANCH:$tip" origin "HEAD:refs/heads/$BRANCH"
          elif [[ -z $pull ]]; then
            # Either it was closed, and refs/pull keeps its commit, or an earlier run failed to open it.
            proposed=$(git ls-remote origin 'refs/pull/*/head')
            if [[ $proposed == *"$tip"* ]]; then
              say "Not proposed: a pull request with these changes was closed."
              exit 0
            fi
          fi

          if [[ -z $pull ]]; then
            jq -Rs '{title: "Follow upstream", head: env.BRANCH, base: env.BASE, body: .}' "$body" |
              api --data-binary @- "$PULLS"
            say "Opened $(jq -r .html_url "$reply")"
          elif [[ $(jq .body <<<"$pull") != "$(jq -Rs . "$body")" ]]; then
            jq -Rs '{body: .}' "$body" | api --request PATCH --data-binary @- "$PULLS/$(jq .number <<<"$pull")"
            say "Updated $(jq -r .html_url "$reply")"
          else
            say "The description of $(jq -r .html_url <<<"$pull") is up to date."
          fi
      - name: Fail if a bump failed
        if: needs.bump.outputs.failed != ''
        run: |
          echo "::error::A source could not be bumped. See the summary, or the log of the job 'bump'."
          exit 1
