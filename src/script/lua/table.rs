//! Raw access to tables: no metamethod runs, so nothing here can throw.
//!
//! Passing the index of anything but a table is a bug that panics. Check a script's argument first, with
//! [`Frame::arg_table`].

use std::ffi::c_int;

use mlua::ffi;

use super::layout::{BLACK, Table, Value};
use super::{Frame, Index, Kind, to_c_int};

/// The key under which a read-only view's metatable holds the real table. Scripts cannot make tokens.
const VIEW_TARGET: usize = 1;

/// A position in a walk over a table, which goes in the order of `pairs`.
#[derive(Clone, Copy, Default)]
pub struct Cursor(usize);

impl Frame<'_> {
    #[inline]
    fn table(&self, index: Index) -> *mut Table {
        let value = self.value(index);
        assert!(value.tag == ffi::LUA_TTABLE, "not a table");
        // SAFETY: the tag says which field is set.
        unsafe { value.payload.object.cast() }
    }

    /// Pushes a table with room for `items` array elements and `fields` others.
    #[inline]
    pub fn push_table(&self, items: usize, fields: usize) {
        /// Lua throws when asked for a part with more than 2^26 slots.
        const MOST: usize = 1 << 24;
        self.make_room(1);
        // SAFETY: there is room, the sizes are in range, and allocation cannot fail.
        unsafe { ffi::lua_createtable(self.state(), to_c_int(items.min(MOST)), to_c_int(fields.min(MOST))) };
    }

    /// The length of a table, as `#` gives it.
    #[inline]
    pub fn len(&self, table: Index) -> usize {
        self.table(table);
        // SAFETY: the index holds a table.
        unsafe { ffi::lua_objlen(self.state(), table) }
    }

    /// Whether a table certainly has no keys but array positions.
    #[inline]
    pub fn is_plain_array(&self, table: Index) -> bool {
        let table = self.table(table);
        // SAFETY: a table always has at least one node.
        unsafe { (*table).log_nodes == 0 && (*(*table).nodes).value.tag == ffi::LUA_TNIL }
    }

    /// Pushes `table[position]`.
    #[inline]
    pub fn get_index(&self, table: Index, position: c_int) {
        let (raw, table) = (self.table(table), self.absolute(table));
        // SAFETY: the position is checked against the array part, and otherwise there is room for the result.
        unsafe {
            if position >= 1 && position <= (*raw).array_len {
                self.push(*(*raw).array.add(position as usize - 1));
            } else {
                self.make_room(1);
                ffi::lua_rawgeti_(self.state(), table, position);
            }
        }
    }

    /// Pops a value into `table[position]`.
    #[inline]
    pub fn set_index(&mut self, table: Index, position: c_int) {
        let raw = self.table(table);
        self.assert_removable(1);
        // SAFETY: the position is checked against the array part, and only a black table needs a barrier.
        unsafe {
            if position >= 1 && position <= (*raw).array_len && (*raw).marked & BLACK == 0 {
                (*raw).array.add(position as usize - 1).write(self.value(-1));
                self.pop(1);
            } else {
                ffi::lua_rawseti_(self.state(), table, position);
            }
        }
    }

    /// Replaces the key on top of the stack with `table[key]`.
    #[inline]
    pub fn get(&mut self, table: Index) {
        self.table(table);
        self.assert_removable(1);
        // SAFETY: the index holds a table, and there is a key.
        unsafe { ffi::lua_rawget_(self.state(), table) };
    }

    /// Pops a value and the key below it into `table`. Nil and NaN cannot be keys: then it stores nothing and
    /// returns false.
    #[inline]
    pub fn set(&mut self, table: Index) -> bool {
        self.table(table);
        self.assert_removable(2);
        if self.is_nil(-2) || self.number(-2).is_some_and(f64::is_nan) {
            self.pop(2);
            return false;
        }
        // SAFETY: the index holds a table, the key is valid, and allocation cannot fail.
        unsafe { ffi::lua_rawset(self.state(), table) };
        true
    }

    /// Pushes `table[name]`.
    pub fn get_field(&mut self, table: Index, name: &str) {
        let table = self.absolute(table);
        self.push_bytes(name);
        self.get(table);
    }

    /// Pops a value into `table[name]`.
    pub fn set_field(&mut self, table: Index, name: &str) {
        let table = self.absolute(table);
        self.push_bytes(name);
        self.insert(-2);
        self.set(table);
    }

    /// Pushes the next key and its value, or nothing at the end.
    #[inline]
    pub fn next(&self, table: Index, cursor: &mut Cursor) -> bool {
        let table = self.table(table);
        // SAFETY: every position is checked against the table's present size. A slot with a value has a live key.
        unsafe {
            let items = (*table).array_len as usize;
            while cursor.0 < items + (1 << (*table).log_nodes) {
                let position = cursor.0;
                cursor.0 += 1;
                if position < items {
                    let value = *(*table).array.add(position);
                    if value.tag != ffi::LUA_TNIL {
                        self.push_number(cursor.0 as f64);
                        self.push(value);
                        return true;
                    }
                } else {
                    let node = (*table).nodes.add(position - items);
                    if (*node).value.tag != ffi::LUA_TNIL {
                        self.push(Value { payload: (*node).key_payload, tag: (*node).key_tag });
                        self.push((*node).value);
                        return true;
                    }
                }
            }
        }
        false
    }

    /// Pushes the value's metatable, if it has one.
    pub fn push_metatable(&self, index: Index) -> bool {
        let index = self.absolute(index);
        self.make_room(1);
        // SAFETY: the index is checked, and there is room.
        self.kind(index) != Kind::None && unsafe { ffi::lua_getmetatable(self.state(), index) } != 0
    }

    /// Pops a table and makes it the metatable of `table`.
    pub fn set_metatable(&mut self, table: Index) {
        self.table(table);
        self.table(-1);
        self.assert_removable(1);
        // SAFETY: both are tables.
        unsafe { ffi::lua_setmetatable(self.state(), table) };
    }

    /// Marks the table at `metatable` as that of a read-only view of `target`.
    pub fn mark_view(&mut self, metatable: Index, target: Index) {
        let (metatable, target) = (self.absolute(metatable), self.absolute(target));
        self.push_token(VIEW_TARGET);
        self.push_copy(target);
        self.set(metatable);
    }

    /// If the value is a read-only view (an empty table that stands for `_G`, `redis`, `string` and the
    /// like), pushes the table that it shows. That table must never reach a script.
    #[inline]
    pub fn push_view_target(&mut self, index: Index) -> bool {
        // SAFETY: `table` gives a live table.
        if self.kind(index) != Kind::Table || unsafe { (*self.table(index)).metatable.is_null() } {
            return false;
        }
        self.push_metatable(index);
        self.push_token(VIEW_TARGET);
        self.get(-2);
        self.remove(-2);
        let is_view = self.kind(-1) == Kind::Table;
        if !is_view {
            self.pop(1);
        }
        is_view
    }

    /// Replaces a read-only view with the table that it shows, for a native that only reads it raw.
    #[inline]
    pub fn see_through(&mut self, index: Index) {
        let index = self.absolute(index);
        if self.push_view_target(index) {
            self.replace(index);
        }
    }
}
