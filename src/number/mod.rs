//! Numbers as Redis reads and prints them.

mod extended;

use std::ops::Deref;

pub use extended::Extended;

/// Reads an integer in its one canonical spelling: no sign but `-`, no spaces, no leading zeros.
#[inline]
pub fn parse_int(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if !matches!(digits.first()?, b'1'..=b'9') || digits.len() > 19 {
        return None;
    }
    let mut magnitude = 0u64;
    for digit in digits.iter().map(|byte| byte.wrapping_sub(b'0')) {
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

/// Reads a double. NaN is refused, and so is a number too large or too small to be represented.
#[inline]
pub fn parse_float(text: &[u8]) -> Option<f64> {
    if let Some(whole) = parse_int(text) {
        return Some(whole as f64);
    }
    let text = str::from_utf8(text).ok()?;
    let value = text.parse().ok().or_else(|| extended::parse_hexadecimal(text))?;
    (f64::is_normal(value) || value.is_subnormal() || !value.is_nan() && !has_magnitude(text))
        .then_some(value)
}

/// Whether a number's text has a digit other than 0 before its exponent.
fn has_magnitude(text: &str) -> bool {
    let exponent = if text.contains(['x', 'X']) { ['p', 'P'] } else { ['e', 'E'] };
    let word = text.contains(['i', 'I']);
    !word && text.chars().take_while(|c| !exponent.contains(c)).any(|c| c != '0' && c.is_ascii_hexdigit())
}

/// A number's text, held on the stack.
#[derive(Clone, Copy)]
pub struct Digits {
    bytes: [u8; 31],
    len: u8,
}

impl Digits {
    #[inline]
    pub fn int(value: impl itoa::Integer) -> Self {
        Self::from_text(itoa::Buffer::new().format(value))
    }

    /// Whole numbers have no fraction. Others have the fewest digits that read back as the same double.
    #[inline]
    pub fn float(value: f64) -> Self {
        let whole = value as i64;
        if whole as f64 == value && whole != 0 && whole.unsigned_abs() <= 1 << 62 {
            return Self::int(whole);
        }
        Self::fraction(value)
    }

    fn fraction(value: f64) -> Self {
        if value.is_nan() {
            return Self::from_text("nan");
        }
        let mut out = Self::from_text(if value.is_sign_negative() { "-" } else { "" });
        if value == 0.0 || value.is_infinite() {
            out.push(if value == 0.0 { b"0" } else { b"inf" });
            return out;
        }
        let mut buffer = ryu::Buffer::new();
        let text = buffer.format_finite(value.abs());
        let (mantissa, power) = text.split_once('e').unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut all = Self::from_text(whole);
        all.push(fraction.as_bytes());
        let first = all.iter().position(|&digit| digit != b'0').unwrap_or(0);
        let last = all.iter().rposition(|&digit| digit != b'0').unwrap_or(0);
        let point = whole.len() as i32 - first as i32 + power.parse().unwrap_or(0);
        out.lay_out(&all[first..=last], point);
        out
    }

    /// Appends the number `0.digits * 10^point`.
    fn lay_out(&mut self, digits: &[u8], point: i32) {
        const ZEROS: &[u8] = b"00000000";
        let (zeros, exponent) = (point - digits.len() as i32, point - 1);
        if (0..8).contains(&zeros) {
            self.push(digits);
            self.push(&ZEROS[..zeros as usize]);
        } else if zeros < 0 && (zeros > -7 || exponent.abs() < 4) {
            let (whole, fraction) = digits.split_at(point.max(0) as usize);
            self.push(if whole.is_empty() { b"0" } else { whole });
            self.push(b".");
            self.push(&ZEROS[..(-point).max(0) as usize]);
            self.push(fraction);
        } else {
            self.push(&digits[..1]);
            if digits.len() > 1 {
                self.push(b".");
                self.push(&digits[1..]);
            }
            self.push(if exponent < 0 { b"e-" } else { b"e+" });
            self.push(&Self::int(exponent.abs()));
        }
    }

    #[inline]
    fn from_text(text: &str) -> Self {
        let mut digits = Self { bytes: [0; 31], len: 0 };
        digits.push(text.as_bytes());
        digits
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len.into()..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len() as u8;
    }
}

impl Deref for Digits {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_integer_has_one_spelling() {
        assert_eq!(parse_int(b"-9223372036854775808"), Some(i64::MIN));
        assert_eq!(parse_int(b"9223372036854775807"), Some(i64::MAX));
        for text in
            ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0", "9223372036854775808", "99999999999999999999"]
        {
            assert_eq!(parse_int(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn a_float_must_be_representable() {
        for (text, value) in [("+.5", 0.5), ("-Infinity", f64::NEG_INFINITY), ("0e9", 0.0), ("0x10", 16.0)] {
            assert_eq!(parse_float(text.as_bytes()), Some(value), "{text}");
        }
        for text in ["", "nan", " 1", "1 ", "1e999", "1e-999", "1e", "0x"] {
            assert_eq!(parse_float(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn doubles_print_as_in_redis() {
        let cases = [
            (3.0, "3"),
            (-0.0, "-0"),
            (0.1, "0.1"),
            (1e18, "1000000000000000000"),
            (1e21, "1e+21"),
            (0.000001, "0.000001"),
            (1.5e-7, "1.5e-7"),
            (1234.5678, "1234.5678"),
            (700000000.0 / 3.0, "2.3333333333333334e+8"),
            (12345.1234567, "1.23451234567e+4"),
            (f64::NEG_INFINITY, "-inf"),
        ];
        for (value, text) in cases {
            assert_eq!(str::from_utf8(&Digits::float(value)), Ok(text));
        }
    }

    #[test]
    fn every_double_reads_back() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            for value in [f64::from_bits(random.u64(..)), random.f64() * 10f64.powi(random.i32(-9..27))] {
                assert!(value.is_nan() || parse_float(&Digits::float(value)) == Some(value), "{value}");
            }
        }
    }
}
