//! A projection with an adapter beside it, so that the frozen weights stay as they are stored.

use super::Result;

/// `x · frozenᵀ + (x · downᵀ) · upᵀ`. `M` is a matrix, or one for each expert.
pub(crate) struct Adapted<M> {
    pub frozen: M,
    /// `down` and `up`, which has the adapter's scale multiplied in.
    pub low_rank: Option<[M; 2]>,
}

impl<M> From<M> for Adapted<M> {
    fn from(frozen: M) -> Self {
        Self { frozen, low_rank: None }
    }
}

impl<M> Adapted<M> {
    pub fn apply<X>(
        &self,
        x: &X,
        linear: impl Fn(&X, &M) -> Result<X>,
        add: impl FnOnce(X, &X) -> Result<X>,
    ) -> Result<X> {
        let product = linear(x, &self.frozen)?;
        match &self.low_rank {
            Some([down, up]) => add(product, &linear(&linear(x, down)?, up)?),
            None => Ok(product),
        }
    }
}
