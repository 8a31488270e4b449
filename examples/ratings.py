"""Predict ratings that were held out, and recommend films to one user.

    python examples/ratings.py [FILE]

FILE is a table with the columns userId, movieId and rating, as GroupLens's MovieLens has. Without one, ratings are
made up.
"""

import sys

import numpy as np

import tcomp

if len(sys.argv) > 1:
    ratings = tcomp.from_table(sys.argv[1], modes=["userId", "movieId"], value="rating")
else:
    rng = np.random.default_rng(0)
    users, films = cells = np.unique(rng.integers([[300], [200]], size=(2, 15_000)), axis=1)
    tastes, traits = rng.normal(0, 0.5, (300, 3)), rng.normal(0, 0.5, (200, 3))
    stars = 3.5 + tastes[users, 0] + traits[films, 0] + (tastes[users] * traits[films]).sum(axis=1)
    ratings = tcomp.SparseTensor(cells, stars + rng.normal(0, 0.5, len(stars)), (300, 200))

held = np.random.default_rng(1).random(ratings.nnz) < 0.1
training = tcomp.SparseTensor(ratings.coords[:, ~held], ratings.values[~held], ratings.shape, labels=ratings.labels)
model = tcomp.cp_als(training, 8, absent="missing", bias=True, reg="auto", seed=0)

print(f"The ridge that was chosen is {model.reg}.")
for name, guesses in (("mean", training.values.mean()), ("model", model.predict(ratings.coords[:, held]))):
    error = np.sqrt(np.mean((guesses - ratings.values[held]) ** 2))
    print(f"The {name} predicts unseen ratings with an RMSE of {error:.3f}.")
print("For user 17:", model.recommend({0: 17}, 1, k=5, exclude=ratings))
