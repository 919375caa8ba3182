# A bundle is checked whole, so validate and test take its folder in `args`, not the changed files.
- id: policysched-validate
  name: policysched validate
  description: Check a bundle of policies.
  entry: policysched validate
  args: [policies]
  language: python
  files: \.pol$
  pass_filenames: false

- id: policysched-fmt
  name: policysched fmt
  description: Rewrite policies in the canonical style.
  entry: policysched fmt
  language: python
  files: \.pol$

- id: policysched-test
  name: policysched test
  description: Run a bundle's tests.
  entry: policysched test
  args: [policies]
  language: python
  files: \.(pol|test\.yaml)$
  pass_filenames: false
