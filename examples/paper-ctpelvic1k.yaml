# The PICT paper's CTPelvic1K experiment, on the first 70 scans of subset 6. Not reproduced: we lack the data.
#   fewseg train CTPELVIC1K --config examples/paper-ctpelvic1k.yaml
preset: paper
method: pict
batch: 2  # With as many unlabelled: the paper's 4.
data:
  labelled: 10  # The paper also reports 5 and 15.
  validation: 10
  test: 10
plan:
  dims: 3
  patch: [112, 112, 112]
  crop: [320, 448]  # The paper crops the centre, but gives no size; look at the result with `fewseg check`.
  # The paper flips at random. Here flips stay off, because the labels tell the left hip from the right.
