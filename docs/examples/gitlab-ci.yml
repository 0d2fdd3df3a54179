# Add to .gitlab-ci.yml, and make a pipeline schedule. It needs these CI/CD variables:
#   ANTHROPIC_API_KEY  masked
#   PUSH_TOKEN         masked: a project access token with write_repository, which may push to the branch
#   SOURCE_OF_CLOCHE, REVISION_OF_CLOCHE  the git URL of cloche's source, and a commit of it
cloche:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  # A runner with the shell executor, Rust, Claude Code, and Docker or bubblewrap.
  tags: [cloche]
  resource_group: cloche
  # Longer than `--max-time`, so that cloche ends by itself and pushes its notes.
  timeout: 5h
  variables:
    GIT_DEPTH: "0"
    GIT_STRATEGY: clone
  before_script:
    - cargo install --locked --git "$SOURCE_OF_CLOCHE" --rev "$REVISION_OF_CLOCHE" --bin cloche cloche
    # The helper reads the token when git asks, so it is in no file and no URL.
    - git remote set-url origin "$CI_PROJECT_URL.git"
    - git config credential.helper ''
    - git config --add credential.helper '!f() { echo username=cloche; echo "password=$PUSH_TOKEN"; }; f'
  script:
    - cloche loop --continue -j 2 --deliver push --branch "$CI_COMMIT_BRANCH" --max-time 4h
  after_script:
    - cloche report -o cloche-report/index.html -o cloche-report/junit.xml
  # A task needs a person, or a cap was reached: an ordinary night.
  allow_failure:
    exit_codes: [1, 4]
  artifacts:
    when: always
    paths: [cloche-report]
    reports:
      junit: cloche-report/junit.xml
