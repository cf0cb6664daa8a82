# An option beats the recipe for every key that it lists, so this one leaves the sizes to the recipe.
kind: roguenet
