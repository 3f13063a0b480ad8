- id: noxship-patches
  name: noxship patches
  description: Apply and verify every patch series
  entry: python -P -m noxship.hooks patches
  language: python
  always_run: true
  pass_filenames: false
- id: noxship-guard
  name: noxship guard
  description: Find pins that disagree and checks that got weaker
  entry: python -P -m noxship.hooks guard
  language: python
  always_run: true
  pass_filenames: false
