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
    description: The Python that has the project's dependencies.
    default: python
  install:
    description: Whether to install this action's version of repro-audit for that Python.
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
    - name: Install repro-audit
      if: inputs.install == 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        "$PYTHON" -P -m pip install --quiet "$GITHUB_ACTION_PATH"

    - name: Compare with the baselines
      id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        ARGS: ${{ inputs.args }}
      run: |
        # The name is random because the jobs of a matrix cannot share an artifact.
        results=$(mktemp -d "$RUNNER_TEMP/repro-audit-XXXXXX")
        read -r -a args <<< "${ARGS//$'\n'/ }"
        code=0
        # -P keeps the project's own modules from shadowing those that repro-audit imports.
        "$PYTHON" -P -m repro_audit check --artifacts "$results/captures" --junit "$results/junit.xml" \
          --json "$results/report.json" --html "$results/report.html" "${args[@]}" || code=$?
        printf 'results=%s\nartifact=%s\nexit-code=%s\n' "$results" "${results##*/}" "$code" >> "$GITHUB_OUTPUT"
        exit "$code"

    - name: Keep the failing captures
      if: failure() && steps.check.outputs.results != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.check.outputs.artifact }}
        path: ${{ steps.check.outputs.results }}
