"""Brain-shift correction: from an MRI, an ultrasound sweep and landmarks to the landmarks' new places.

Start at `register.py`. The images then pass through these files in order:

    resampling    both images at 1 mm, with 0 for no data
    descriptors   their feature maps, by self-similarity and from the `descriptor_network` and its `layouts`
    alignment     one MRI aligned rigidly with the sweep, by the exhaustive `search`
    match         support points and their scores, which are the observation; refusing a poor match
    evidence      the expected error, and how much of the shift to apply
    point_agent   the episode's agent, which the `actor` moves
    result        the landmarks, the `shift_field` and the `shift_report`
"""
