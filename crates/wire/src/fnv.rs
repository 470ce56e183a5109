const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
pub(crate) const PRIME: u64 = 0x0000_0100_0000_01b3;

/// 64-bit FNV-1a, from any start value.
#[derive(Clone, Copy)]
pub(crate) struct Fnv(pub u64);

impl Fnv {
    pub const fn new() -> Self {
        Self(OFFSET_BASIS)
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        let mut hash = self.0;
        for piece in bytes.chunks(1 << 20) {
            cloudsync_host::check_for_interrupts();
            for &byte in piece {
                hash = (hash ^ u64::from(byte)).wrapping_mul(PRIME);
            }
        }
        Self(hash)
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }
}
