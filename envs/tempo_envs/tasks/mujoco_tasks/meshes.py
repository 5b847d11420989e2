"""Thinning meshes. A software renderer spends its time on triangles that are smaller than a pixel."""

import mujoco
import numpy as np


def thin_meshes(model: mujoco.MjModel, cell: float, prefix: str = "") -> None:
    """Merge the vertices in each cube of side `cell`, in place, in the meshes whose names start so.

    The model is then good for drawing only.
    """
    for mesh in (one for one in range(model.nmesh) if model.mesh(one).name.startswith(prefix)):
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        cluster = np.unique(np.floor(vertices / cell), axis=0, return_inverse=True)[1].ravel()
        sums = np.column_stack([np.bincount(cluster, axis) for axis in vertices.T])
        vertices[:] = (sums / np.bincount(cluster)[:, None])[cluster]

        first = model.mesh_faceadr[mesh]
        corners = cluster[model.mesh_face[first:][: model.mesh_facenum[mesh]]]
        kept = first + np.flatnonzero((corners != np.roll(corners, 1, axis=1)).all(1))
        for rows in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
            rows[first:][: len(kept)] = rows[kept]
        model.mesh_facenum[mesh] = len(kept)
