-- The times are made up.
PRAGMA application_id = 1262770260;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE problems (
        id INTEGER PRIMARY KEY,
        op TEXT NOT NULL,
        fields TEXT NOT NULL,
        stated TEXT NOT NULL,
        UNIQUE (op, fields)
    );
INSERT INTO "problems" VALUES(1,'gemm','16,128,512,1,3,0,0,520,1,16,3,1,0,1,512,16,3,0,0,128,1,16,3,0,0,0,0,1065353216,1065353216,1065353216,1065353216,3,0,0,1','{"op": "gemm", "m": 16, "n": 128, "k": 512, "dtype": "bf16", "out_dtype": "bf16", "bias": "bf16", "activation": "gelu", "lda": 520}');
INSERT INTO "problems" VALUES(2,'gemm','16,128,512,1,6,0,0,512,1,16,6,1,0,1,512,16,2,0,0,128,1,16,0,1,0,0,0,1065353216,1065353216,1065353216,1065353216,0,0,0,0,1,0,1,0,1,0,0,1','{"op": "gemm", "m": 16, "n": 128, "k": 512, "dtype": "int8", "out_dtype": "f16", "a_scale": "row", "b_scale": "column"}');
INSERT INTO "problems" VALUES(3,'grouped_gemm','3,8,16,1,3,0,0,16,1,16,3,1,0,1,16,16,3,0,0,8,1,16,0,0,0,0,0,1065353216,1065353216,1065353216,1065353216,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,2,0,0,0,2,4,8,16,256;3,8,16,1,3,0,0,16,1,16,3,1,0,1,16,16,3,0,0,8,1,16,0,0,0,0,0,1065353216,1065353216,1065353216,1065353216,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,2,0,0,0,2,4,8,16,256;5,8,16,1,3,0,0,16,1,16,3,1,0,1,16,16,3,0,0,8,1,16,0,0,0,0,0,1065353216,1065353216,1065353216,1065353216,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,2,0,0,1,2,4,8,16,256','{"op": "grouped_gemm", "members": [{"class": "Gemm", "m": 3, "n": 8, "k": 16, "dtype": "bf16", "out_dtype": "bf16"}, {"class": "Gemm", "m": 5, "n": 8, "k": 16, "dtype": "bf16", "out_dtype": "bf16"}], "offsets_stride": null}');
INSERT INTO "problems" VALUES(4,'gemm_gemm','8,16,24,32,1,3,3,1,0,0,24,1,16,0,1,24,16,0,32,1,16,0,32,1,16','{"op": "gemm_gemm", "m": 8, "n": 16, "k": 24, "o": 32, "dtype": "bf16", "out_dtype": "bf16"}');
INSERT INTO "problems" VALUES(5,'layernorm2d','4,768,1,925353388,3,0,768,1,16,0,0,0,1,16,6,0,768,1,16,0,0,0,1,16,3,1,16,3,1,16,0,1,16,0,1,16,0,0,1','{"op": "layernorm2d", "m": 4, "n": 768, "dtype": "bf16", "gamma": "bf16", "beta": "bf16", "quant": "int8", "out_dtype": "int8"}');
INSERT INTO "problems" VALUES(6,'rmsnorm2d','4,768,1,897988541,3,0,768,1,16,0,0,0,1,16,3,0,768,1,16,0,0,0,1,16,3,1,16,0,1,16,0,1,16,0,1,16','{"op": "rmsnorm2d", "m": 4, "n": 768, "dtype": "bf16", "eps": 1e-06, "gamma": "bf16", "out_dtype": "bf16"}');
INSERT INTO "problems" VALUES(7,'fused_moe','5,64,32,8,2,8,0,0,0,0,0,2,2,64,1,0,2,4096,64,1,2,2048,32,1,7,2,1,0,1,2,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,2,64,1,0,16,16,16,16','{"op": "fused_moe", "tokens": 5, "hidden": 64, "intermediate": 32, "experts": 8, "topk": 2, "dtype": "f16", "g_dtype": "f16", "d_dtype": "f16", "out_dtype": "f16"}');
CREATE TABLE records (
    problem INTEGER NOT NULL REFERENCES problems,
    target TEXT NOT NULL,
    compute_units INTEGER NOT NULL,
    instance TEXT NOT NULL,
    code TEXT NOT NULL,
    k_batch INTEGER NOT NULL,
    microseconds REAL,
    failure TEXT,
    device TEXT NOT NULL,
    at REAL NOT NULL,
    UNIQUE (problem, target, compute_units, instance, code, k_batch, at)
);
INSERT INTO "records" VALUES(1,'gfx942',304,'gemm_gfx942_bf16_bf16_f32_bf16_rcr_MNKPadding_t32x32x64_w2x2_i16x16x32_s2_v1x1x1','c0de',3,1.5,NULL,'made up',100.0);
INSERT INTO "records" VALUES(2,'gfx942',304,'gemm_gfx942_int8_int8_int32_f16_rcr_MNKPadding_t32x32x64_w2x2_i16x16x32_s2_v1x1x1','c0de',1,2.5,NULL,'made up',101.0);
INSERT INTO "records" VALUES(3,'gfx942',304,'grouped_gemm_gfx942_bf16_bf16_f32_bf16_rcr_MNKPadding_t32x32x32_w2x2_i16x16x16_s2_v1x1x1','c0de',1,3.5,NULL,'made up',102.0);
INSERT INTO "records" VALUES(4,'gfx942',304,'gemm_gemm_gfx942_bf16_bf16_bf16_f32_bf16_rcrr_MNKOPadding_t32x32x32_o32_w1x1_i32x32x8_s2_v1x1x1x1','c0de',1,4.5,NULL,'made up',103.0);
INSERT INTO "records" VALUES(5,'gfx942',304,'layernorm2d_gfx942_bf16_bf16_bf16_bf16_f32_int8_f32_f32_f32_f32_t1x256_w1x1_v1_twopass','c0de',1,5.5,NULL,'made up',104.0);
INSERT INTO "records" VALUES(6,'gfx942',304,'rmsnorm2d_gfx942_bf16_bf16_bf16_f32_bf16_f32_f32_f32_t1x256_w1x1_v1_twopass','c0de',1,6.5,NULL,'made up',105.0);
INSERT INTO "records" VALUES(7,'gfx942',304,'fused_moe_gfx942_f16_f16_f16_f32_f16_t32x32x32_w2x2_i16x16x32_s2_ds2_v1x1x1x1','c0de',1,7.5,NULL,'made up',106.0);
CREATE TABLE timings (
    problem INTEGER NOT NULL REFERENCES problems,
    target TEXT NOT NULL,
    compute_units INTEGER NOT NULL,
    instance TEXT NOT NULL,
    code TEXT NOT NULL,
    k_batch INTEGER NOT NULL,
    microseconds REAL,
    failure TEXT,
    device TEXT NOT NULL,
    at REAL NOT NULL,
    UNIQUE (problem, target, compute_units, instance, code, k_batch, at)
);
INSERT INTO "timings" VALUES(1,'gfx942',304,'gemm_gfx942_bf16_bf16_f32_bf16_rcr_MNKPadding_t32x32x64_w2x2_i16x16x32_s2_v1x1x1','c0de',3,1.5,NULL,'made up',100.0);
INSERT INTO "timings" VALUES(2,'gfx942',304,'gemm_gfx942_int8_int8_int32_f16_rcr_MNKPadding_t32x32x64_w2x2_i16x16x32_s2_v1x1x1','c0de',1,2.5,NULL,'made up',101.0);
INSERT INTO "timings" VALUES(3,'gfx942',304,'grouped_gemm_gfx942_bf16_bf16_f32_bf16_rcr_MNKPadding_t32x32x32_w2x2_i16x16x16_s2_v1x1x1','c0de',1,3.5,NULL,'made up',102.0);
INSERT INTO "timings" VALUES(4,'gfx942',304,'gemm_gemm_gfx942_bf16_bf16_bf16_f32_bf16_rcrr_MNKOPadding_t32x32x32_o32_w1x1_i32x32x8_s2_v1x1x1x1','c0de',1,4.5,NULL,'made up',103.0);
INSERT INTO "timings" VALUES(5,'gfx942',304,'layernorm2d_gfx942_bf16_bf16_bf16_bf16_f32_int8_f32_f32_f32_f32_t1x256_w1x1_v1_twopass','c0de',1,5.5,NULL,'made up',104.0);
INSERT INTO "timings" VALUES(6,'gfx942',304,'rmsnorm2d_gfx942_bf16_bf16_bf16_f32_bf16_f32_f32_f32_t1x256_w1x1_v1_twopass','c0de',1,6.5,NULL,'made up',105.0);
INSERT INTO "timings" VALUES(7,'gfx942',304,'fused_moe_gfx942_f16_f16_f16_f32_f16_t32x32x32_w2x2_i16x16x32_s2_ds2_v1x1x1x1','c0de',1,7.5,NULL,'made up',106.0);
INSERT INTO "timings" VALUES(1,'gfx942',304,'gemm_gfx942_bf16_bf16_f32_bf16_rcr_MNKPadding_t32x32x64_w2x2_i16x16x32_s2_v1x1x1','c0de',2,NULL,'it hung','made up',200.0);
COMMIT;
