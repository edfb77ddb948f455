name: repro-audit check
description: Fail when a project's numbers no longer match their committed baselines, and keep the failing captures.

inputs:
  working-directory:
    description: A folder at or below the one with repro-audit.toml or pyproject.toml.
    default: .
  args:
    description: More arguments for `repro-audit check`, such as audit names. They are split at white space.
    default: ""
  python:
    description: The Python that has the project's dependencies, 3.11 or later. An audit's own `python` key wins.
    default: python
  install:
    description: Whether to install this action's version of repro-audit, apart from the project. If not, that Python must have it.
    default: "true"

outputs:
  exit-code:
    description: 0 if every audit passed, 1 if one failed, 2 if one could not run.
    value: ${{ steps.check.outputs.exit-code }}
  results:
    description: The folder with junit.xml, report.json, report.html and the failing captures.
    value: ${{ steps.check.outputs.results }}

runs:
  using: composite
  steps:
    - name: Set up uv
      if: inputs.install == 'true'
      # This action publishes no tag for a major version.
      uses: astral-sh/setup-uv@v10.3.2
      with:
        enable-cache: false
        ignore-empty-workdir: true

    - name: Install repro-audit
      id: install
      if: inputs.install == 'true'
      shell: bash
      run: |
        # It gets an environment and a Python of its own, so the project's packages stay as they are.
        tools=$(mktemp -d "$RUNNER_TEMP/repro-audit-tool-XXXXXX")
        UV_TOOL_DIR="$tools" UV_TOOL_BIN_DIR="$tools/bin" PATH="$tools/bin:$PATH" \
          uv tool install --quiet --python 3.14 "$GITHUB_ACTION_PATH"
        echo "python=$tools/repro-audit/bin/python" >> "$GITHUB_OUTPUT"

    - name: Compare with the baselines
      id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        TOOL_PYTHON: ${{ steps.install.outputs.python }}
        REPRO_AUDIT_PYTHON: ${{ inputs.python }}
        ARGS: ${{ inputs.args }}
      run: |
        # The name is random because the jobs of a matrix cannot share an artifact.
        results=$(mktemp -d "$RUNNER_TEMP/repro-audit-XXXXXX")
        read -r -a args <<< "${ARGS//$'\n'/ }"
        code=0
        # -P keeps the project's own modules from shadowing those that repro-audit imports.
        "${TOOL_PYTHON:-$REPRO_AUDIT_PYTHON}" -P -m repro_audit check --artifacts "$results/captures" \
          --junit "$results/junit.xml" --json "$results/report.json" --html "$results/report.html" "${args[@]}" || code=$?
        printf 'results=%s\nartifact=%s\nexit-code=%s\n' "$results" "${results##*/}" "$code" >> "$GITHUB_OUTPUT"
        exit "$code"

    - name: Keep the failing captures
      if: failure() && steps.check.outputs.results != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.check.outputs.artifact }}
        path: ${{ steps.check.outputs.results }}
