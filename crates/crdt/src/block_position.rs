//! Base-62 fractional indexes: a head letter that announces the length of an integer, that integer,
//! and a fraction that does not end in zero. Devices pick the same keys, and so the same winners.

const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// Nothing could be placed below it, so it is not a position.
const SMALLEST_INTEGER: &[u8] = b"A00000000000000000000000000";

/// Orders a block within its column, bytewise.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockPosition(Box<[u8]>);

fn digit_value(digit: u8) -> usize {
    DIGITS.binary_search(&digit).unwrap_or(0)
}

/// The length of the integer that starts with `head`, head included.
fn integer_len(head: u8) -> Option<usize> {
    match head {
        b'a'..=b'z' => Some(usize::from(head - b'a') + 2),
        b'A'..=b'Z' => Some(usize::from(b'Z' - head) + 2),
        _ => None,
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Up,
    Down,
}

/// The integer next to `integer`, unless it is the last in that direction.
fn neighbour(integer: &[u8], direction: Direction) -> Option<Vec<u8>> {
    // A digit that has reached `last` wraps around to `first`, and carries into the one before it.
    let (first, last, step) = match direction {
        Direction::Up => (b'0', b'z', 1),
        Direction::Down => (b'z', b'0', -1),
    };
    let mut next = integer.to_vec();
    for digit in next[1..].iter_mut().rev() {
        if *digit != last {
            *digit = DIGITS[digit_value(*digit).wrapping_add_signed(step)];
            return Some(next);
        }
        *digit = first;
    }
    // Every digit has wrapped, so the head changes, and with it the integer's length.
    next[0] = match (integer[0], direction) {
        (b'Z', Direction::Up) => b'a',
        (b'a', Direction::Down) => b'Z',
        (head, _) => head.wrapping_add_signed(step as i8),
    };
    next.resize(integer_len(next[0])?, first);
    Some(next)
}

/// Returns `integer` followed by a shortest fraction between `lower` and `upper`. A missing `upper`
/// stands for 1.
fn with_fraction(integer: &[u8], lower: &[u8], mut upper: Option<&[u8]>) -> Vec<u8> {
    let mut out = integer.to_vec();
    let digit = |fraction: &[u8], at: usize| fraction.get(at).map_or(0, |&d| digit_value(d));
    for at in 0.. {
        let low = digit(lower, at);
        let high = upper.map_or(DIGITS.len(), |upper| digit(upper, at));
        if high > low + 1 {
            out.push(DIGITS[(low + high).div_ceil(2)]);
            break;
        } else if high > low && upper.is_some_and(|upper| upper.len() > at + 1) {
            out.push(DIGITS[high]);
            break;
        }
        out.push(DIGITS[low]);
        // Once below the upper fraction, any further digits are too.
        upper = upper.filter(|upper| high == low && upper.len() > at);
    }
    out
}

impl BlockPosition {
    /// That of a new text's first block.
    pub(crate) const FIRST: &[u8] = b"a0";

    /// Sorts below every position, as the start of a range.
    pub(crate) fn before_all() -> Self {
        Self(Box::default())
    }

    /// A position grows by a character with every sixth block that is put into one gap. Longer ones
    /// are refused from devices, since every block that is placed beside one is as long.
    pub const MAX_RECEIVED_LEN: usize = 16_384;

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let fraction = bytes.get(integer_len(*bytes.first()?)?..)?;
        let valid = bytes.iter().all(u8::is_ascii_alphanumeric)
            && fraction.last() != Some(&b'0')
            && bytes != SMALLEST_INTEGER;
        valid.then(|| Self(bytes.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn integer_and_fraction(&self) -> (&[u8], &[u8]) {
        self.0.split_at(self.0.first().and_then(|&head| integer_len(head)).unwrap_or(0))
    }

    /// A position above `lower` and below `upper`, which must be in order.
    pub fn between(lower: Option<&Self>, upper: Option<&Self>) -> Self {
        let parts = (lower.map(Self::integer_and_fraction), upper.map(Self::integer_and_fraction));
        let key = match parts {
            (None, None) => Self::FIRST.to_vec(),
            (None, Some((SMALLEST_INTEGER, fraction))) => {
                with_fraction(SMALLEST_INTEGER, &[], Some(fraction))
            }
            (None, Some((integer, []))) => neighbour(integer, Direction::Down)
                .filter(|previous| previous != SMALLEST_INTEGER)
                .unwrap_or_else(|| with_fraction(SMALLEST_INTEGER, &[], None)),
            (None, Some((integer, _))) => integer.to_vec(),
            (Some((integer, low)), Some((same, high))) if integer == same => {
                with_fraction(integer, low, Some(high))
            }
            (Some((integer, low)), _) => neighbour(integer, Direction::Up)
                .filter(|next| upper.is_none_or(|upper| next.as_slice() < upper.as_bytes()))
                .unwrap_or_else(|| with_fraction(integer, low, None)),
        };
        Self(key.into())
    }

    /// Appends `count` ascending positions from one gap.
    pub(crate) fn fill(
        lower: Option<&Self>,
        upper: Option<&Self>,
        count: usize,
        out: &mut Vec<Self>,
    ) {
        // Devices put each position just above the previous one, so positions grow by a character
        // with every sixth piece. A long run is split in halves instead, which keeps them short.
        const LONGEST_RUN_LIKE_A_DEVICE: usize = 32;
        if upper.is_some() && count > LONGEST_RUN_LIKE_A_DEVICE {
            let middle = Self::between(lower, upper);
            Self::fill(lower, Some(&middle), count / 2, out);
            out.push(middle.clone());
            return Self::fill(Some(&middle), upper, count - count / 2 - 1, out);
        }
        for n in 0..count {
            cloudsync_host::check_for_interrupts();
            out.push(Self::between(if n == 0 { lower } else { out.last() }, upper));
        }
    }
}
