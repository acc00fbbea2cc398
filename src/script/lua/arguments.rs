//! Checking a native's arguments, with the conversions and error texts of Lua's auxiliary library.

use super::{Frame, Index, Kind, Raise};

impl<'a> Frame<'a> {
    /// An error with the caller's position in front, as `luaL_error` makes it.
    #[cold]
    pub fn error(&self, message: impl AsRef<[u8]>) -> Raise {
        self.push_bytes([&self.position(), message.as_ref()].concat());
        self.raise()
    }

    /// `bad argument #1 to 'name' (problem)`
    #[cold]
    pub fn arg_error(&self, index: Index, problem: &str) -> Raise {
        match self.own_name() {
            (name, true) if index == 1 => self.error(format!("calling '{name}' on bad self ({problem})")),
            (name, method) => {
                self.error(format!("bad argument #{} to '{name}' ({problem})", index - Index::from(method)))
            }
        }
    }

    /// `bad argument #1 to 'name' (table expected, got nil)`
    #[cold]
    pub fn type_error(&self, index: Index, expected: &str) -> Raise {
        self.arg_error(index, &format!("{expected} expected, got {}", self.arg_kind(index).name()))
    }

    /// The kind of an argument, whatever has been pushed since the call began.
    #[inline]
    pub fn arg_kind(&self, index: Index) -> Kind {
        if index <= self.arg_count() { self.kind(index) } else { Kind::None }
    }

    /// Whether an optional argument was given and is not nil.
    #[inline]
    pub fn has_arg(&self, index: Index) -> bool {
        index <= self.arg_count() && !self.is_nil(index)
    }

    /// `luaL_checkany`
    #[inline]
    pub fn arg_any(&self, index: Index) -> Result<(), Raise> {
        if index <= self.arg_count() { Ok(()) } else { Err(self.arg_error(index, "value expected")) }
    }

    /// `luaL_checktype` for a table.
    #[inline]
    pub fn arg_table(&self, index: Index) -> Result<(), Raise> {
        if self.arg_kind(index) == Kind::Table { Ok(()) } else { Err(self.type_error(index, "table")) }
    }

    /// `luaL_checklstring`: a string, or a number as its text, borrowed for the whole frame.
    #[inline]
    pub fn arg_bytes(&self, index: Index) -> Result<&'a [u8], Raise> {
        if self.arg_kind(index) == Kind::Number {
            self.to_bytes(index);
        }
        self.arg_string(index).ok_or_else(|| self.type_error(index, "string"))
    }

    /// `luaL_checknumber`: a number, or a string that reads as one.
    #[inline]
    pub fn arg_number(&self, index: Index) -> Result<f64, Raise> {
        let number = if index <= self.arg_count() { self.to_number(index) } else { None };
        number.ok_or_else(|| self.type_error(index, "number"))
    }

    /// `luaL_checkinteger`: the fraction is dropped, and a value out of range saturates.
    #[inline]
    pub fn arg_int(&self, index: Index) -> Result<i64, Raise> {
        Ok(self.arg_number(index)? as i64)
    }

    /// `luaL_optinteger`
    #[inline]
    pub fn arg_int_or(&self, index: Index, default: i64) -> Result<i64, Raise> {
        if self.has_arg(index) { self.arg_int(index) } else { Ok(default) }
    }
}
