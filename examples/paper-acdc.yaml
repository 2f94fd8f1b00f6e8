# The PICT paper's ACDC experiment: slices of 256 x 256, a batch of 4 labelled and 4 unlabelled.
#   fewseg train ACDC --config examples/paper-acdc.yaml
preset: paper
method: pict
data:
  labelled: 7  # The paper also reports 3.
