//! A member and its score as bytes, in both forms of a sorted set.
//!
//! ```text
//! | head: u8 | score: 0 to 8 bytes | member |
//!
//! head 1 to 7:  the score is a signed whole number of that many bytes, lowest first
//! head 8:       the score is a double
//! head 9 on:    the score is the head less 9
//! ```

const DOUBLE: u8 = 8;
const ZERO: u8 = 9;
pub const LONGEST_SCORE: usize = 9;

/// The bytes that come before the member, and how many of them count.
#[inline]
pub fn encode(score: f64) -> ([u8; LONGEST_SCORE], usize) {
    let whole = score as i64;
    let width = (64 - (whole ^ whole >> 63).leading_zeros()) as u8 / 8 + 1;
    let (head, bits) = if (whole as f64).to_bits() != score.to_bits() || width >= DOUBLE {
        (DOUBLE, score.to_bits())
    } else if (0..=i64::from(u8::MAX - ZERO)).contains(&whole) {
        (ZERO + whole as u8, 0)
    } else {
        (width, whole as u64)
    };
    let mut bytes = [head; LONGEST_SCORE];
    bytes[1..].copy_from_slice(&bits.to_le_bytes());
    (bytes, score_size(head))
}

#[inline(always)]
fn score_size(head: u8) -> usize {
    if head < ZERO { 1 + usize::from(head) } else { 1 }
}

#[inline(always)]
pub fn member(record: &[u8]) -> &[u8] {
    &record[score_size(record[0])..]
}

#[inline(always)]
pub fn score(record: &[u8]) -> f64 {
    let (head, rest) = (record[0], &record[1..]);
    if head >= ZERO {
        return (head - ZERO).into();
    }
    // Bytes of the member may come along. They are shifted out below.
    let bits = match rest.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => rest.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)),
    };
    let spare = 64 - 8 * head;
    if head == DOUBLE { f64::from_bits(bits) } else { ((bits as i64) << spare >> spare) as f64 }
}

#[inline(always)]
pub fn parts(record: &[u8]) -> (&[u8], f64) {
    (member(record), score(record))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_score_reads_back_exactly() {
        let edges = (0..70).flat_map(|power| [-1.0, -0.5, 0.0, 1.0].map(|step| 2f64.powi(power) + step));
        for value in edges.chain([246.0, 247.0, f64::INFINITY, 5e-324]).flat_map(|value| [value, -value]) {
            for name in [&b""[..], b"\xff", b"a longer member"] {
                let (bytes, size) = encode(value);
                let record = [&bytes[..size], name].concat();
                assert_eq!((member(&record), score(&record).to_bits()), (name, value.to_bits()));
            }
        }
    }

    #[test]
    fn whole_scores_are_short() {
        assert_eq!([0.0, -1.0, 1000.0, 1.8e12, 0.5].map(|score| encode(score).1), [1, 2, 3, 7, 9]);
    }
}
