//! The Lua libraries that decode bytes. What they decode must survive being encoded and decoded again.

use super::{owned, with_engine};

/// `same` compares values to a depth, and numbers to a relative error.
const PRELUDE: &str = "
    local function same(a, b, depth, slack)
      if type(a) == 'number' and type(b) == 'number' then
        return a == b or a ~= a and b ~= b or math.abs(a - b) <= math.abs(a) * slack
      elseif type(a) ~= 'table' then
        return a == b
      elseif depth > 0 then
        for key, value in pairs(a) do
          if type(key) ~= 'table' and not same(value, b[key], depth - 1, slack) then return false end
        end
      end
      return true
    end
    local input = ARGV[1]";

/// Runs a script that asserts, and whose result may be anything.
fn run(script: &str, input: &[u8]) {
    let script = format!("{PRELUDE}\nreturn {{(function() {script} end)()}}");
    with_engine(|db| {
        let answer = db.call(&[b"EVAL", script.as_bytes(), b"0", input]);
        assert!(answer.0.starts_with(b"*"), "{}", answer.text());
    });
}

pub fn json_seeds() -> Vec<Vec<u8>> {
    owned([
        r#"{"a":[1,-2.5e3,true,false,null,{}],"b\n\u00e9\ud83d\ude00":"\"\\\/\b\f\r\t"}"#,
        "[0x1F, +1, -inf, nan, 1e308, 9007199254740993, [[[]]]]",
    ])
}

pub fn check_json(input: &[u8]) {
    let script = "
        local strict = cjson.new()
        strict.decode_invalid_numbers(false)
        strict.decode_array_with_array_mt(true)
        local is_strict, marked = pcall(strict.decode, input)
        local is_json, value = pcall(cjson.decode, input)
        assert(is_json or not is_strict)
        if not is_json then return end
        pcall(strict.encode, marked)
        cjson.encode_invalid_numbers(true)
        local again = cjson.decode(cjson.encode(value))
        assert(same(value, again, 1000, 1e-13) and same(again, value, 1000, 1e-13))
        return value";
    run(script, input);
}

pub fn msgpack_seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "82a16193c0c2c3a162cb400921fb54442d18",
        "dc0003ccffcd0100ce00010000d0ffd1ff00d2ff000000d38000000000000000cf7fffffffffffffff",
        "de0001d90161df0000000101dd00000001ca3fc00000da000162db0000000163",
    ];
    seeds.map(|text| hex::decode(text).unwrap()).into()
}

pub fn check_msgpack(input: &[u8]) {
    let script = "
        local values = {pcall(cmsgpack.unpack, input)}
        local has_one, offset, first = pcall(cmsgpack.unpack_one, input)
        if has_one and offset > 0 then pcall(cmsgpack.unpack_limit, input, 2, offset) end
        if not values[1] then return end
        assert(has_one and same(first, values[2], 16, 0))
        for at, value in pairs(values) do
          local packed = cmsgpack.pack(value)
          local is_read, again = pcall(cmsgpack.unpack, packed)
          -- A table that is too deep is packed as nil, even as a key.
          assert(is_read and same(value, again, 16, 0) or again == 'table index is nil')
          pcall(cjson.encode, value)
        end
        return values";
    run(script, input);
}

pub fn struct_seeds() -> Vec<Vec<u8>> {
    owned([
        format!("<!4bBhHlLTi3I16fd x>c2\n{}", "\u{1}\u{7f}".repeat(50)),
        "Bc0s!i\n\u{2}abtext\0 and the rest".into(),
    ])
}

/// An input is a format, a line break and data.
pub fn check_struct(input: &[u8]) {
    let script = "
        local format, data = input:match('^([^\\n]*)\\n?(.*)$')
        local is_fixed, size = pcall(struct.size, format)
        pcall(struct.pack, format, data, #data, -1e19, data, 0 / 0, 2 ^ 64)
        pcall(struct.unpack, format, data, select(2, pcall(struct.unpack, 'l', data)))
        local values = {pcall(struct.unpack, format, data)}
        if not table.remove(values, 1) then return end
        local after = table.remove(values)
        assert(after <= #data + 1)
        local is_packed, packed = pcall(struct.pack, format, unpack(values))
        assert(not is_fixed or after == size + 1 and is_packed and #packed == size)";
    run(script, input);
}
