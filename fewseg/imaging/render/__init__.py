"""Scans and label maps for the eye.

pictures       overlays, and sheets of them
contact_sheet  the picture that `check` draws
review_page    the page that `predict --review` writes
viewing        upright slices and error maps for a viewer
meshes         surface meshes and volumes
"""
