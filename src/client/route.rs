//! What cluster mode remembers of a connection.

/// The hash slots that some keys are in.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Span {
    #[default]
    Empty,
    One(u16),
    Many,
}

impl Span {
    #[inline]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Empty, span) | (span, Self::Empty) => span,
            _ if self == other => self,
            _ => Self::Many,
        }
    }
}

#[derive(Default)]
pub struct Route {
    /// ASKING, which lasts for one command or transaction.
    pub is_asking: bool,
    /// READONLY
    pub reads_replicas: bool,
    /// The slots of the current command, or of the whole transaction while one is open.
    pub span: Span,
}
