# The PICT paper's multi-tissue pelvis experiment: 100 CT slices in HU, seven classes.
# Not reproduced: we lack the data.
#   fewseg train PELVIS --config examples/paper-multi-tissue-pelvis.yaml --labelled 20
preset: paper
method: pict
batch: 2  # With as many unlabelled: the paper's 4.
data:
  validation: 5
  test: 15
plan:
  dims: 2
  resize: false
  patch: [256, 256]
  window: [60, 500]  # Level, width. The paper prints them the other way round, which would hide all soft tissue.
  median: 3  # The paper gives no size for its median filter,
  crop: [384, 448]  # nor for its centre crop.
