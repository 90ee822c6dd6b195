//! What can be learnt from text without a model.

pub(crate) mod abstention;
pub(crate) mod answer;
pub(crate) mod bleu;
pub(crate) mod citation;
pub(crate) mod detect;
pub(crate) mod evidence;
pub(crate) mod layout;
pub(crate) mod perturb;
mod porter;
pub(crate) mod reasoning;
pub(crate) mod rouge;
pub(crate) mod sentences;
pub(crate) mod shape;
pub(crate) mod span;
#[cfg(test)]
mod tests;
pub(crate) mod words;
