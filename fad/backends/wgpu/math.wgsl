// float32 functions with NumPy's special values. `np_name` is the primitive `name`.
//
// WGSL lets a driver assume that nothing is NaN or infinite, reorder arithmetic, and give sin an error of 2^-11.
// So special values are told by their bits, and only + - * / and sqrt are left to the driver.

// numbers[0].x is zero, which the driver cannot know. It can neither fold these bits nor see through them.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits | numbers[0].x);
}
// x, as a value that is not fused or reordered with its uses. So it is the same in every kernel that computes it,
// which the derivative of max depends on.
fn rounded(x: f32) -> f32 {
    return from_bits(bitcast<u32>(x));
}
// x, hidden by a second zero. Or x - x would be folded to 0, and x / x to 1.
fn distinct(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) | numbers[0].y);
}
fn nan() -> f32 {
    return from_bits(0x7fc00000u);
}
fn infinity() -> f32 {
    return from_bits(0x7f800000u);
}
fn magnitude(x: f32) -> u32 {
    return bitcast<u32>(x) & 0x7fffffffu;
}
fn nonzero(x: f32) -> bool {
    return magnitude(x) != 0u;
}
fn np_isnan(x: f32) -> bool {
    return magnitude(x) > 0x7f800000u;
}
fn np_isinf(x: f32) -> bool {
    return magnitude(x) == 0x7f800000u;
}
fn np_isfinite(x: f32) -> bool {
    return magnitude(x) < 0x7f800000u;
}
fn np_signbit(x: f32) -> bool {
    return bitcast<i32>(x) < 0;
}
fn ordered(a: f32, b: f32) -> bool {
    return max(magnitude(a), magnitude(b)) <= 0x7f800000u;
}
fn keeping_nan(x: f32, result: f32) -> f32 {
    return select(result, x, np_isnan(x));
}
fn np_absolute(x: f32) -> f32 {
    return bitcast<f32>(magnitude(x));
}
fn np_negative(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ 0x80000000u);
}
fn np_copysign(x: f32, like: f32) -> f32 {
    return bitcast<f32>(magnitude(x) | (bitcast<u32>(like) & 0x80000000u));
}
fn np_sign(x: f32) -> f32 {
    return keeping_nan(x, select(0.0, np_copysign(1.0, x), nonzero(x)));
}
fn np_scale(a: f32, b: f32) -> f32 {
    return select(0.0, a * b, nonzero(a) & nonzero(b));
}
fn np_maximum(a: f32, b: f32) -> f32 {
    return select(nan(), max(a, b), ordered(a, b));
}
fn np_minimum(a: f32, b: f32) -> f32 {
    return select(nan(), min(a, b), ordered(a, b));
}
fn np_fmax(a: f32, b: f32) -> f32 {
    return select(select(max(a, b), a, np_isnan(b)), b, np_isnan(a));
}
fn np_fmin(a: f32, b: f32) -> f32 {
    return select(select(min(a, b), a, np_isnan(b)), b, np_isnan(a));
}
fn np_sqrt(x: f32) -> f32 {
    return select(select(x, sqrt(x), np_isfinite(x)), nan(), np_signbit(x) & nonzero(x));
}
fn np_hypot(a: f32, b: f32) -> f32 {
    let large = np_maximum(abs(a), abs(b));
    let ratio = select(0.0, min(abs(a), abs(b)) / large, nonzero(large));
    return select(large * sqrt(1.0 + ratio * ratio), infinity(), np_isinf(a) | np_isinf(b));
}

// Exponentials

// x 2^n for |n| <= 252, in two steps so that each power is a normal number.
fn shifted(x: f32, n: i32) -> f32 {
    let half = n >> 1u;
    return rounded(x * bitcast<f32>((half + 127) << 23u)) * bitcast<f32>((n - half + 127) << 23u);
}
// Taylor's series, for |r| <= 0.35.
fn expm1_near_zero(r: f32) -> f32 {
    let tail = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
    return rounded(r + r * r * (0.5 + r * (1.0 / 6.0 + r * tail)));
}
// ln 2 is split so that n times its first part is exact.
fn np_exp(x: f32) -> f32 {
    let inside = clamp(x, -110.0, 90.0);
    let n = round(inside * 1.44269504);
    let r = rounded(inside - n * 0.693145751953125) - n * 1.42860682e-6;
    return keeping_nan(x, shifted(1.0 + expm1_near_zero(r), i32(n)));
}
// 2^(large + small), without rounding the sum.
fn exp2_of_sum(large: f32, small: f32) -> f32 {
    let n = round(clamp(large + small, -160.0, 130.0));
    let r = clamp(rounded(large - n) + small, -1.0, 1.0);
    return shifted(1.0 + expm1_near_zero(r * 0.693147181), i32(n));
}
fn np_exp2(x: f32) -> f32 {
    return keeping_nan(x, exp2_of_sum(x, 0.0));
}
fn np_expm1(x: f32) -> f32 {
    return select(np_exp(x) - 1.0, np_copysign(expm1_near_zero(x), x), magnitude(x) < magnitude(0.35));
}
fn np_tanh(x: f32) -> f32 {
    let t = np_expm1(2.0 * min(abs(x), 10.0));
    return keeping_nan(x, np_copysign(select(t / (t + 2.0), 1.0, abs(x) > 9.1), x));
}
fn np_sech2(x: f32) -> f32 {
    let e = np_exp(-2.0 * abs(x));
    return 4.0 * e / ((1.0 + e) * (1.0 + e));
}
fn np_logistic(x: f32) -> f32 {
    let e = np_exp(-abs(x));
    return select(1.0, e, np_signbit(x)) / (1.0 + e);
}
// e^|x| overflows before cosh x does, so it is the square of a root.
fn np_cosh(x: f32) -> f32 {
    let root = np_exp(0.5 * abs(x));
    return rounded(0.5 * root) * root + 0.5 / (root * root);
}
fn np_sinh(x: f32) -> f32 {
    let t = np_expm1(abs(x));
    return np_copysign(select(np_cosh(x), 0.5 * (t + t / (t + 1.0)), magnitude(x) < magnitude(20.0)), x);
}

// Logarithms

// log(1 + f) = 2 artanh s with s = f / (2 + f), and 2 s = f - s f. For -0.3 < f < 0.42.
fn log1p_near_zero(f: f32) -> f32 {
    let s = f / (2.0 + f);
    let z = s * s;
    return rounded(f - s * (f - z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0))))));
}
// (e, log m), where |x| = m 2^e and m lies between the roots of 1/2 and 2. A subnormal is a whole number of 2^-149.
fn log_parts(x: f32) -> vec2<f32> {
    let subnormal = magnitude(x) < 0x00800000u;
    let bits = i32(select(magnitude(x), bitcast<u32>(f32(magnitude(x))), subnormal));
    let e = (bits - 0x3f3504f3) >> 23u;
    return vec2(f32(e - select(0, 149, subnormal)), log1p_near_zero(rounded(bitcast<f32>(bits - (e << 23u)) - 1.0)));
}
// The logarithm of 2 in this base is high + low, and that of e is `unit`.
fn logarithm(x: f32, high: f32, low: f32, unit: f32) -> f32 {
    let parts = log_parts(x);
    let positive = select(x, parts.x * high + rounded(parts.x * low + parts.y * unit), np_isfinite(x));
    return select(-infinity(), select(positive, nan(), np_signbit(x)), nonzero(x));
}
fn np_log(x: f32) -> f32 {
    return logarithm(x, 0.693145751953125, 1.42860682e-6, 1.0);
}
fn np_log2(x: f32) -> f32 {
    return logarithm(x, 1.0, 0.0, 1.44269504);
}
fn np_log10(x: f32) -> f32 {
    return logarithm(x, 0.301025390625, 4.60503898e-6, 0.434294482);
}
fn np_log1p(x: f32) -> f32 {
    return select(np_log(1.0 + x), np_copysign(log1p_near_zero(x), x), magnitude(x) < magnitude(0.29));
}
// |a - b|, and 0 for equal infinities.
fn gap(a: f32, b: f32) -> f32 {
    return select(abs(a - b), 0.0, bitcast<u32>(a) == bitcast<u32>(b));
}
fn np_logaddexp(a: f32, b: f32) -> f32 {
    return np_maximum(a, b) + np_log1p(np_exp(-gap(a, b)));
}
fn np_logaddexp2(a: f32, b: f32) -> f32 {
    return np_maximum(a, b) + 1.44269504 * np_log1p(np_exp2(-gap(a, b)));
}
fn np_arcsinh(x: f32) -> f32 {
    let a = abs(x);
    let large = magnitude(x) > magnitude(1e9);
    let t = select(a + a * a / (1.0 + sqrt(1.0 + a * a)), a, large);
    return np_copysign(np_log1p(t) + select(0.0, 0.693147181, large), x);
}
fn np_arccosh(x: f32) -> f32 {
    let t = rounded(x - 1.0);
    let large = magnitude(x) > magnitude(1e9);
    let result = np_log1p(select(t + sqrt(t * (t + 2.0)), t, large)) + select(0.0, 0.693147181, large);
    return select(result, nan(), np_signbit(t));
}
fn np_arctanh(x: f32) -> f32 {
    return np_copysign(0.5 * np_log1p(2.0 * abs(x) / (1.0 - abs(x))), x);
}

// Powers

fn np_cbrt(x: f32) -> f32 {
    let guess = np_exp(np_log(abs(x)) / 3.0);
    let root = guess - rounded(guess - abs(x) / (guess * guess)) / 3.0;  // a step of Newton's method
    return select(x, np_copysign(root, x), np_isfinite(x) & nonzero(x));
}
// |x|^y for y that is not 0. Small whole powers are products, so that they are exact where they can be.
fn positive_power(x: f32, y: f32) -> f32 {
    if !np_isfinite(x) | !nonzero(x) | !np_isfinite(y) {
        return select(select(0.0, infinity(), (abs(x) > 1.0) != np_signbit(y)), 1.0, abs(x) == 1.0);
    }
    if (abs(y) < 8.0) & (y == trunc(y)) {
        let n = u32(abs(y));
        let square = rounded(x * x);
        let low = rounded(select(1.0, abs(x), (n & 1u) != 0u) * select(1.0, square, (n & 2u) != 0u));
        let product = low * select(1.0, rounded(square * square), (n & 4u) != 0u);
        return select(product, 1.0 / product, np_signbit(y));
    }
    // y log2 |x| = y e + y log2 m, and the first 12 bits of y times e are exact.
    let parts = log_parts(x);
    let bounded = clamp(y, -1e30, 1e30);
    let high = from_bits(bitcast<u32>(bounded) & 0xfffff000u);
    let small = rounded(bounded - high) * parts.x + bounded * rounded(parts.y * 1.44269504);
    return exp2_of_sum(rounded(high * parts.x), rounded(small));
}
fn np_power(x: f32, y: f32) -> f32 {
    let whole = !np_isfinite(y) | (y == trunc(y));
    let odd = whole & np_isfinite(y) & (0.5 * y != trunc(0.5 * y));
    let undefined = !ordered(x, y) | (np_signbit(x) & nonzero(x) & np_isfinite(x) & !whole);
    let result = select(np_copysign(positive_power(x, y), select(1.0, x, odd)), nan(), undefined);
    return select(result, 1.0, !nonzero(y) | (bitcast<u32>(x) == 0x3f800000u));
}

// Remainders

// (m, e), where |x| = m 2^(e - 150).
fn whole_parts(x: f32) -> vec2<u32> {
    let e = max(magnitude(x) >> 23u, 1u);
    return vec2(magnitude(x) - ((e - 1u) << 23u), e);
}
// Exact, by long division of the significands.
fn np_fmod(a: f32, b: f32) -> f32 {
    if !np_isfinite(a) | np_isnan(b) | !nonzero(b) {
        return nan();
    }
    if magnitude(a) < magnitude(b) {
        return a;
    }
    let divisor = whole_parts(b);
    var rest = whole_parts(a);
    loop {
        let places = min(rest.y - divisor.y, 32u);
        rest = vec2(u32((u64(rest.x) << places) % u64(divisor.x)), rest.y - places);
        if rest.y == divisor.y {
            break;
        }
    }
    return np_copysign(shifted(f32(rest.x), i32(rest.y) - 150), a);
}
fn opposite(rest: f32, b: f32) -> bool {
    return nonzero(rest) & (np_signbit(rest) != np_signbit(b));
}
fn np_remainder(a: f32, b: f32) -> f32 {
    let rest = np_fmod(a, b);
    return np_copysign(select(rest, rest + b, opposite(rest, b)), b);
}
fn np_floor_divide(a: f32, b: f32) -> f32 {
    let rest = np_fmod(a, b);
    let quotient = rounded(rounded(a - rest) / b) - f32(opposite(rest, b));
    let whole = floor(quotient) + f32(quotient - floor(quotient) > 0.5);
    return select(a / b, np_copysign(whole, a / b), nonzero(b));
}

// Angles

// (r, q), where |x| = r + q pi/2 modulo 2 pi and |r| <= pi/4. The significand is multiplied by the 96 bits of 2/pi
// that matter at this exponent (Payne and Hanek), which gives the angle in units of 2^-64 turns.
fn quarter_turns(x: f32) -> vec2<f32> {
    if magnitude(x) < magnitude(0.785) {
        return vec2(abs(x), 0.0);
    }
    var digits = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    let parts = whole_parts(x);
    let word = (parts.y - 120u) >> 5u;
    let bit = (parts.y - 120u) & 31u;
    let low = ((u64(digits[word + 2u]) << 32u) | u64(digits[word + 3u])) >> (32u - bit);
    let high = (((u64(digits[word]) << 32u) | u64(digits[word + 1u])) << bit) | (low >> 32u);
    let angle = u64(parts.x) * high + ((u64(parts.x) * u64(u32(low))) >> 32u);
    let r = f32(bitcast<i64>(angle << 2u)) * (1.5707963267948966 / 18446744073709551616.0);
    return vec2(select(nan(), r, np_isfinite(x)), f32(u32((angle + (u64(1) << 61u)) >> 62u)));
}
// sin(r + q pi/2), by Taylor's series.
fn sine(r: f32, q: u32) -> f32 {
    let z = r * r;
    let odd = r + r * z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0))));
    let even = 1.0 + z * (-0.5 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 - z * (1.0 / 3628800.0)))));
    return bitcast<f32>(bitcast<u32>(select(even, odd, (q & 1u) == 0u)) ^ ((q & 2u) << 30u));
}
fn np_sin(x: f32) -> f32 {
    let angle = quarter_turns(x);
    return sine(angle.x, u32(angle.y) + 2u * u32(np_signbit(x)));
}
fn np_cos(x: f32) -> f32 {
    let angle = quarter_turns(x);
    return sine(angle.x, u32(angle.y) + 1u);
}
fn np_tan(x: f32) -> f32 {
    return np_sin(x) / np_cos(x);
}
// The octant is folded into |u| <= tan(pi/8), where Gregory's series is short.
fn np_arctan2(y: f32, x: f32) -> f32 {
    let alike = magnitude(x) == magnitude(y);
    let t = select(min(abs(x), abs(y)) / max(abs(x), abs(y)), f32(nonzero(x)), alike);
    let upper = t > 0.41421356;
    let u = select(t, (t - 1.0) / (t + 1.0), upper);
    let z = u * u;
    let tail = 1.0 / 9.0 - z * (1.0 / 11.0 - z * (1.0 / 13.0 - z * (1.0 / 15.0 - z * (1.0 / 17.0))));
    var angle = rounded(u - u * z * (1.0 / 3.0 - z * (1.0 / 5.0 - z * (1.0 / 7.0 - z * tail))));
    angle = select(angle, 0.785398163 + angle, upper);
    angle = select(angle, 1.57079633 - angle, magnitude(y) > magnitude(x));
    angle = select(angle, 3.14159265 - angle, np_signbit(x));
    return select(nan(), np_copysign(angle, y), ordered(x, y));
}
fn np_arctan(x: f32) -> f32 {
    return np_arctan2(x, rounded(1.0));
}
fn other_side(x: f32) -> f32 {
    return np_sqrt(rounded(1.0 - x) * rounded(1.0 + x));
}
fn np_arcsin(x: f32) -> f32 {
    return np_arctan2(x, other_side(x));
}
fn np_arccos(x: f32) -> f32 {
    return np_arctan2(other_side(x), x);
}
