--
-- PostgreSQL database dump
--

\restrict kc8MRrtfPHQsAVVIERo6nGh4azRcaepjpeAlCflIQ5l7wMUOeA8uV94fEkQWJvt

-- Dumped from database version 18.6
-- Dumped by pg_dump version 18.6

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: audiences; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.audiences (
    audience text NOT NULL COLLATE pg_catalog."C",
    namespace text NOT NULL,
    secret text NOT NULL,
    created_at bigint NOT NULL
);


--
-- Name: data_keys; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.data_keys (
    seal_key_id text NOT NULL,
    data_key_id text NOT NULL,
    ciphertext bytea NOT NULL,
    created_at bigint NOT NULL
);


--
-- Name: keys_version; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.keys_version (
    version bigint NOT NULL
);


--
-- Name: migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.migrations (
    version bigint NOT NULL,
    digest text NOT NULL,
    oldest_reader bigint NOT NULL
);


--
-- Name: revocations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.revocations (
    id bigint NOT NULL,
    kind text NOT NULL,
    scope text NOT NULL,
    name text NOT NULL,
    cluster text,
    effect text NOT NULL,
    link bigint,
    cutoff bigint,
    expires_at bigint,
    created_at bigint NOT NULL,
    actor text NOT NULL,
    reason text
);


--
-- Name: signing_keys; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.signing_keys (
    kid text NOT NULL,
    algorithm text NOT NULL,
    public_key bytea NOT NULL,
    ciphertext bytea NOT NULL,
    created_at bigint NOT NULL,
    active_from bigint,
    retired_at bigint,
    longest_ttl bigint NOT NULL
);


--
-- Name: used_jwts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.used_jwts (
    digest bytea NOT NULL,
    expires_at bigint NOT NULL
);


--
-- Data for Name: audiences; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.audiences (audience, namespace, secret, created_at) FROM stdin;
keys-deployer	keys	deployer	1798202934
keys-rsa	keys	rsa	1798202934
brevet-admin	brevet	admin	1798202934
one-deployer	one	deployer	1798202935
a-deployer	a	deployer	1798202936
b-deployer	b	deployer	1798202937
c-deployer	c	deployer	1798202937
c-other	c	other	1798202937
d-other	d	other	1798202937
d-d-other	d-d	other	1798202937
e-deployer	e	deployer	1798202937
f-deployer	f	deployer	1798202937
g-deployer	g	deployer	1798202937
h-deployer	h	deployer	1798202938
i-deployer	i	deployer	1798202938
j-deployer	j	deployer	1798202938
k-deployer	k	deployer	1798202938
l-deployer	l	deployer	1798202938
m-deployer	m	deployer	1798202939
team-a-cache	team	a-cache	1798202940
team-a-db	team-a	db	1798202940
n-deployer	n	deployer	1798202940
\.


--
-- Data for Name: data_keys; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.data_keys (seal_key_id, data_key_id, ciphertext, created_at) FROM stdin;
file:99e470fc3cb85cd3	b6327f6010ea918d	\\x01de6fac7d74b56790141938ba5a604cbbd744b6b91d78de67ee17a2ed2f4e97d22e25a60b4c3b73d95ce1dc74a769ed857ce74b9d67b6004865c310d6	1798202932
\.


--
-- Data for Name: keys_version; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.keys_version (version) FROM stdin;
1798202935732452
\.


--
-- Data for Name: migrations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.migrations (version, digest, oldest_reader) FROM stdin;
1	73cc9535cce730b294f982fe59bf3a6e54d64e88ea18ecd31bebf425b3cbc90f	1
\.


--
-- Data for Name: revocations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.revocations (id, kind, scope, name, cluster, effect, link, cutoff, expires_at, created_at, actor, reason) FROM stdin;
1798202935769130	key		fc1401313bdfaf1b98324cda	\N	kill	\N	\N	\N	1798202935	corp:operator	\N
1798202936053547	token		7918923354fe700eba12eeaf586c991a	\N	kill	\N	\N	1798292936	1798202936	corp:operator	text stays text: '); DROP TABLE revocations; -- \\ "é"
1798202936087028	token		165faf5aaacb007a27bc43dc0c01de9e	\N	kill	\N	\N	1798246136	1798202936	corp:ci	revoked by its holder
1798202936344421	subject	corp	s	\N	kill	\N	1798202936	\N	1798202936	corp:operator	\N
1798202937131943	username		corp:u	\N	kill	\N	\N	1798292937	1798202937	corp:operator	\N
1798202937232423	target	c	deployer	\N	kill	\N	\N	1798292937	1798202937	corp:operator	\N
1798202937375501	namespace		d	\N	kill	\N	\N	1798292937	1798202937	corp:operator	\N
1798202937543118	username		corp:v	second	kill	\N	\N	1798292937	1798202937	corp:operator	\N
1798202937766794	target	f	deployer	karmada	kill	\N	\N	1798292937	1798202937	corp:operator	\N
1798202937998569	namespace		g	second	kill	\N	\N	1798292937	1798202937	corp:operator	\N
1798202938184381	subject	corp	blocked	\N	block	\N	1798202938	\N	1798202938	corp:operator	\N
1798202938275527	username		corp:w	\N	block	\N	\N	\N	1798202938	corp:operator	\N
1798202938451423	target	i	deployer	\N	block	\N	\N	\N	1798202938	corp:operator	\N
1798202938578921	namespace		j	\N	block	\N	\N	\N	1798202938	corp:operator	\N
1798202938693895	namespace		k	second	block	\N	\N	\N	1798202938	corp:operator	\N
1798202938898308	target	l	deployer	\N	lift	1798202938818888	\N	1798292938	1798202938	corp:operator	fixed
1798202938818888	target	l	deployer	\N	block	1798202938898308	\N	1798292938	1798202938	corp:operator	\N
1798202939091702	subject	corp	lifted	\N	lift	1798202939051606	\N	1798292939	1798202939	corp:operator	fixed
1798202939051606	subject	corp	lifted	\N	block	1798202939091702	1798202939	\N	1798202939	corp:operator	\N
1798202940479786	target	team	a-db	\N	takeover	\N	\N	1798292940	1798202940	config	the audience team-a-db went to team-a/db, which the config spells out
\.


--
-- Data for Name: signing_keys; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.signing_keys (kid, algorithm, public_key, ciphertext, created_at, active_from, retired_at, longest_ttl) FROM stdin;
fb78a6cf414b2f4c5fb16f93	ES256	\\x040bf427709c09c333a283f3a6d1bbd697b277a46ef5584f5bce16fd8682422c73dad163fb9c5a0b10916f12e19c81167bafd151f593df29fc6f40df2308adca3e	\\x01c4e2af44165fc78f809b883c128d7227d0cbb0ccf90ce3f3d1513adcc3b3265f52a464c42784571ca85f5b44102feca274a62163426ab8b7cb31b8741787727f1f78a5ff205e133b4b53dc1a1b7acfd46871f8fb38e8c6cec9bf4daac3c150573fddd6d22e6d84d76e615be2f321ae2460c3aa8fb9f7356e4a7d5a5c40ba36c37b6685256f39aae74586fadca2c3bd55c150269bb1ca1e31f4d3fbef927aa703c57983c56180	1798202932	1798202932	1798202934	43200
0387be29c5fccffb422401fc	ES256	\\x0438bb2f08d5ca093d7c1625361404ad8a5ecc2aa030838ea5375edb9c1988f9ac9e45ac910ee582b1f90309a86518b29f8da97734fe1f1824acd9c0231b15804f	\\x01d20a76189d30c8374bfcf097c9b8637ec207ea6fe1a7fc51b88e6c362a429a2b1fc388c7f9be60965d6cfbee76093a0469849653a6f3bf373d9f1b0d0ef6b0b36cba3b6289c7739b051537029b477e2baaf16fc90832663afdbb0a3d0d140719e7bbb72c8b634e72932fce9a4db8f4d19979f396d78ebe78f0449c4460cd152b92e073cf074804b5c80ae67bc27a539a4d94f7c31b23c26eaf674f205bdd2bba6b024f41ac82	1798202934	1798202935	\N	43200
55e43434cb5b658482abf78f	RS256	\\x3082010a0282010100c6c43cb9314da4db5a5eb57d2508f14c44bdd2a5c2bd264eee8e43558d381b4c99249b65afb6d0a08090a99db8c87c1e28d9cdc827c5f047681899286163a290b3815108e87f38090135d3b922421f09b142fcafe36012f16c7765a73c88da3ba1416210e7ca71691d8d87cc0be0cf9b5dba184def62fd856f9b1aee79ac02e34c8cde426d229fb7332e4bb2fca3662ceb0e207991b350bd2b4607d88c34a3aa8d5e9361bcc4f5ad7802902a47ce2e4105d2a2bb14d509e727e0b794624142ca86752b0ad656611560ee6091a3e5e15b6ab28ebffc2db030e481cb309f2a82d7e721dfbb470728f078021d97d16bcb604025c15898c68bc49bcab1ed6a8315290203010001	\\x013a8ed807495038c6eec4d2306050f4c0c3dce8a6215dd66f98fd9e7bef594b7743963b8a0f27b58dfa2a406b4f850fb157c7e68abf34c1c227b74332a8f14376fcc819d4ed5fdc6c25269ac745cbf806284a4b970356a06d7bb4b1683c94d331f205e4f8443ebf72f20926086b7001aa49e593f1da8022dfb9ac3b501199a57cf17396af03b59cbfd2109c5483333f106402e2f928dc84fa2ac5bd07485d2e84e28d976f69e14118d3ec6adaf7c6b7fefff8d94cee11d58de0b0732eb95b720df63abf8ad78fb01309b8ee71909cf1d887b7354406b6282fbddb8e120ec347f0a711c36aba0d56f8c10efd78841d4d97bd18183d4ec524d2c49cc878a4eaec3cdfc019148b1622eb0dfdd9abebf2a54a882d14aeb1fb10ced793f8fef461c2e1bb1c796fceb67bb541b20fd1beedc5dc6b1f82c8413d35e8535ea95ab255f70b2bc5395c018cccacadba2cbadbff24714bcc65b7de5cb38dc3840528b0033a75d6cc494af3b545e62afa850adbfd0d6cdc72f2c06022cb6cdd4d2924d0ae3a22699cf935be75472f7a3dcd29afd59f76411e3e25c7c21949254bf435c8348be16daf7032f8cee038853b43dbae1a3c97a3eb254748171c33842005aeb03b6934af211f680558654ea3565fb869a978980613e6ff5497cf2be60f4f88e9167ffeac55fb05a9b462d9f255f65efc1586a96e33b0c51decf47febf9c559d1d065e5b776484a1df36f071dc04f090454d8f4e56ec81781f0055f6b46d2dbc4be9c1a2c722e8e385025f3395767db3016b0f2ff1a0ae3c80c999a9ea67c6cab0c9dfbd2aaa606837ce9bdcdadfedf81acc1b802321decf900ddcf9c2d53a443355ae1cfa100225737152a031d87cbac55a3af21b7a5770b4cd0f35522930ba94461b2a90042cd1b1c08c9fdeaf69cd702450a837fc798ba4c2d2926b436f1a984dc1a6a0cf4d1638f15d324a0cb768d8b741fdfc8ec41e6ce3a021027d3f0bfec2e71a5da2a9130b0ff63dd771be7ee735a13decff40bce02aa6a501fdb994bd9bdc370455edd467cfe715d354ed73463499e67c5e584772e1391e2959015b1e05dff59125786790f77fbc10562c8bccc1388eac75e06994e8b46038975af9768941cf9c2d33434c6d8a909bceee93cd592a1a56bc316ff8d6005fc37bd7a31b31856c67c07ddf82675aa28a208245222e4c615e0ca4ef0a82a9d1d84f7fa20dfffb693a2eb2256652229f3535adb0e240fab1489cbb686d955800b36b8f897ad7b6989fb65671d15229d853294666f7a65f1e9a1a454b2e2b97982f680f0478abd1cc514506cc80c45437552b42422472938cc77d0d6f5569663c8e1c7e44612b000e57637e24272adacbd589c086eea101290c01c9193280a50c0993c7f3b5b8784343d1baf0136728425737c5d2dcb7bca0be82650a024c97a231a8aa587ea5b3d3a8ad2c2ca29a8d1eb943c8490b8e8ba86dd3c6cbca7919a2c88e40a1299a6280b882a2606182e71680cbb4c505b6291d03146933e9c5e666f16a226b0afbf55e86630c4371859d27f5f300f4a8f2dcdb10a89a3f17b2e9d4f17147bc436347e706572a22e24de536f51926852c933adf38fdca1fe365bd8de4164dae2430567e7261bd0bdfdb6ed87f2d4948e1eb067303edc31ce8c6b219dbe8b1020331ef0c4d2ee888e8e6f9b731e9dbd16f10ffd57ff24654f0cb8e474ae603f8faebb94a7f6e24ce0fc3d0ddb930fe1b45f3da6bebea21b20ae02a169b965a67985	1798202932	1798202934	\N	43200
7de080903bf03830bdc6c9c1	RS256	\\x3082010a0282010100e80b6d78c9bbc838cafa62a635a5669a687b9c7d620a6e7c41d9f0dba64f67525c4fbbd194e9ec1f5dec2343ff3c33ae13d24d4b6fb41ff9a664e95b07962dee7586a37791fbadec033bff3b5bfba0e92c08aaa02e203a3ad2befa00db95e1062a039cbc741272e4a9562a306111e9a063179a460cb784f951e4f4290c19660255082080a96a6fab5abbc0abcae715b81ffc6141ee103ea1b90d8b8a57623fc32eea3624cbc53b40ca6cb9ee370605362bd662cca45526e1ba88d6c582f65bbfdc15a4d686c13e24b21ce027b8d662605a71bb59fa2ddff5028da8520a81dfbeb911eafe1714f8b67dd77288e19fc7be6d9b6ad5dfd1956c003895af58b6ba790203010001	\\x010524236e86fad0d3b524247ea261fcab8ca481a029958f723ef556230d4e04d960166585901f32607c7412a2fa74b3dfce934e3c03716e7b695c289d3a8ecbe801ca0dc4341b04026de8500c3ccbec87d294d9b184d08f3b85355208fd44405ff0bad8597e5306b05b3835270edafd178b0b9a8c254ec2a1219223ce1c58266f273df5ecc64171c2fb13f911f0e9c7845d6cd8eea7af31ddb976cf4b325d6f693c2d72dd237e26ea687a736268c1b3537962970b8e8b6ce8017b5d3d7274a4c88ae1806d7fe42d9b83723db9f6cf0e7a50d1a38ada4334df8f65bd632142ca9b9b5a48cbc27d798091418e1c498f994455dfbab12a22ad70ffefe47b88d177e1f0642e4c19eca522bf3d12e98e08a414255af07cd7972a076cbc5fd070622d146fdfbe741ec62f4297a6923efc78dc0c272b41270ce887348a2baf1a6bc39e1a866c60662eab262cc63a12d39fc977e5547745f0acc3ce44b2f5b9b1c6ac8f1be085449c271880b1657171ddd82aa4da866a65e40a7608b02b19bfb0d3efd60110f3b3f2e732556af5111be120be840ba0937c057736fb34cd6033826bed7f801c90f858547876a2a85f235f019147a73aaec94a1452f57c1008473dd84a0acdd3f04e3b831f5fc21a286287bf8f7dfe53a15362b151fd6e8441f9a8965ee26aee7ddfe2fffcad28b0d4d0f45c4b3ce37b48a612a9b849c68e4b21776481c6526293919f6ce29113012502736bbbec2ca4b8d1ac9638047a1e79a3d572aa1906a40304bd9203d54cfa186e7e3127a9d1887d5d129c597f771dc29b3e243665a4c08f813a94de775e9deb4308628ac7fa22b4c4fce243d96c27f8f086464760541f040d4fb3cecf00aac464219a114793369f5f15598591c3ea54e01e26df15ab5201369af21e64ff493545f31da3951644afda6494debb03f530d7f5e9c31ed39052641ce5e08983d3d88bbdd5e3a186463eff9d523a490d9127ccb451ed75c6884552dbe86f806d37e8622b42db39f8ee663088c1921e7b82846ca81fded7a147d25f2d35b17872b4aec489f21d5d99d3db4eb78b6248e2b2dead99aed470bd397dc5832f3b6c798635966853aadae1f4d92b8d9aaba99acdef60abbecc3161425163c5baa8559f22d55bca290fd1da9aad02100c9a9d7e1b86573d7413f31b3648f1b3dd457f83c58ab8adcb13ec0636b32b4dc593a32175bec8ce8487c26d0457c8803c94e7b464628ebb36e2784fd317efb3a248e952782206ebc90d63f83e9a211f90e4c851505868656599be43254d4428da2f238ea23a3486edff15f6194c33712596654e946bf1c56df951270ffd636476d8268cd909fd429954b0e089987ef8d201b5b16981a98de4e93640900fa87ace9c06e73522f1e9df2da0ee112130d5735ff8f34f8d436f8589c91f880c2a7f98347a6a5db10869876eb1348ff582138b771c162d2d58b4bdf35ecf856bfca2e372d1e7aeda61066f24e88a2325e188654a62b7afa9e77d08a5ac0f7460066a8be6e4296d61635d9160187aab43d070cc6d1ba4f3e33a1d0eff6613c0f69e2816eb898aa7e1917732cfe446355aac31cad34f64d19b1bd48b4f1c628e25af3b1c6f0e36f08895081f2cefed74981a7271e4a52ad0e583791a4d0673cf6a3ebf2a58fe35f7a999561bce29766f2e3e07fa58bbfb59415eeb3fb757670f3e6dfd5b1c3402e433137882b5cc70014a5054a3383d0db9100e5bbb4d9dd4b302c6ee90a232e411ad6280c4bad3	1798202932	1798202932	1798202934	43200
1da963cfb7cf164229fcc753	RS256	\\x3082010a0282010100f8aaa58c900d07d88bcd64f33a9d0992c864b87f9885837ea25c8eb33f943c1b00f53842ec7af87ccb5a20f73eeae8f5232ab9fab7769ec63267741cdafb16de12e9137a441190ada3ee84128882ac513d87ed9060b692f79ea7bdf817136c279f5ea36850d0f22a77f4794534b9ec9ddbd8b8476a75fd0bf2a468a419ab85402830e4c02e0d0801644b543e5ef7b7c74c8130aeadc8da8ffb90232191914ea7f212018ec7c9a7e2f9c321c6d1076e179878dd92ffac9a2d32d04ee2970e12f378a5bb47696551f68f863129fa3155be0ec5db9c2192fa60adf51bb99b0c396175a3f34a5dd20be72f3f01270ff974069b709f75b558758723e45e90112c41b10203010001	\\x0158ab23b9499d5f882e8133d1bf9dc1cb3c8f80e946dfdd1b1d48541377a88d3101602561080ed2e5c06bc7ead6eac4be2935714d6a7613234aed774ab917db7c90d02397e1aba068cb64330eabad8d6ba0553f5796df95fbdd98852235c118cc5321f2d5f2d9eeaaf20d60a6a096ebdf86a27826dfb7e8403d9f525084a29ff861e13b3c3b7d742602b3780587159fb81a7f9ddb17bf7f688a5f36696e9e3a551ce43570ee4e96a5d7b023765ecead8ba7d48a116f8d3df132d17daf7f88560685b23a4446adf431511f7932ea1b5216953bbea2e300b5a13cc8e5bf58d568215c5a1ec449a794326fe85acc985c9998afbf89625c491e3d19fbb7ed2ad008e9680de84bccb171c4c1f058e5a1c5b28b527eb2eb118694f00d5c06c576c0324a541490acac9762711b0983b4e0baf65b262c63203572a72ff0f395061412b4fe2a2fb42b7dec8d6a696bf54fad0dc9f2f9f8f5a782fdb3bff2b5ab48ed2c06b086ea25ba59a0cde1d2174b3a6c4315e9878f11d90476e4db966fc907cc5e48eb20039473d75e63be20a53ce426dd0f2f62fc5902851ef00d617cdaf9dadb1bcdb56385ff575820d525f4d29c12d693f6d44a895bdadba653c4c748639f7262bd87b1d70a5e6e11bcd64b98c89d9f72210ddcc33f2953c15cc12611f67bfc403af22eafc34786769ae1b6b0143178b35325bdc7665c5c5822d4cd23c16130238d8ff346922f161fb1a507a864073fc2f4d5eedfd9e09e66dc87def66b17fb320d266f9d121da92f8f4a9a556277a538b4b82e6563c4afe5e969f995ffa9c06c00c723e0241c8cf53e1dc9c0c6101d3c38e219a0926435b7241504d21aba0bd87ca686d038e057645c299ff6595c64557c000e12ad361978140fc2ef26ac11ec7b27608ae6a9860877bc7e1ceacd156b8228c898ec651c821eb4d92217fdd27939d8ac3e8b43df18bee6f8d02c4eeda4bef9e13aaf14767321424f02e7cf515b37bd2123e5849e3bfc6bd73852d5e941c82c8f63b9773fbacd70bd307177e89e3217c073ffe2a51bafb0d11455ec5f8433e79771a640f42f4c1e63cbd0bc21e4f2592e1a04db61d4d096b0d9b9bac00ad4a95a61ca23531b3d03fb80da8866642af7454198d8dac42f6837a16eb93d2600fc314c5667e299aee7f0e0e83c9e26ec5af5109dba57d3f33b1331194a125d2e336acb7959ba387a7974375af5748f1cd00ef038f7d7ab623d392d9bcbf5b89bbb248c14782574e41f91cd0276e080d2a63c21404142b42585dd9cb5e8b8703e2c9adefeef228cb93df8850ee759c6983e54eb7c3ba0ebd2d485598e552e0d0b478dfda502bb2cf9f358b4d5ed19cabc6df589a0b731390798c9eef80f93f9f59fb22f8fc3a6a9279186bbf058e4dad11a6dc5a060b27ddd58ffff610d5d0e9210d0ea9107400f6e12c091736ca9bb6b171a52df37a7343d0969811f08e819f6aa95e80e85eda221883aff441407a2acd32953308dd5036554f97692978c6f3bd97bcd37499a364d7372da4d694084177b5d3fb40d7d5fac4048ba0fc4b454c03d1ec5c47fce05d83cd27666e9fcda3d04ddd38f8d358f60117fce41e722608f3755222b4231375593120904c17ccbb953afbdaac9c05d341be413d19ef2bfd2ceeb130795d5e2591702eb44fe993a9fd4ec6921796e95eb36c72e1c09e7b9948214e7b3ed401405003334f584fc4520da32565e8db17b950aaa80cd3973cb057d3ad6675dad1993712984109d	1798202934	\N	\N	43200
ff28ffe86d99750cfd30a4ba	ES256	\\x04050f8269a32e7b6ba29ad0e67a6594efc0b80302a5da13bbe2de03edf78c3e907dd8a32fcabe875cd0281cdf33a468d97f4459a20ceadd8b1940824e22aee688	\\x01073ffc5ea20b3bc1f4daf8bbe14ac61a07a37706f7a0ce10efffe18808b1d1ab4faa591d6349116b3a2983554ac439a66f3c8e152cb12c66fd4b15f3121a4f0fb0ed6d687ad1f403b89db64035c1b86f043aac1f2684a1763f1c0ebfa1f37ce0193c9f3f8a11d7f2309b9e9b09f06bd6d912fdfee7b824ba17d1132250ebfc05894634e39a5edd337fafa4fcade71f1b3fcf0645b072e1842eb660d4ee1aa6bf06e5642433b6	1798202935	\N	\N	43200
\.


--
-- Data for Name: used_jwts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.used_jwts (digest, expires_at) FROM stdin;
\\x833c5e474abf1d4f1c3a3ddca59019f71b7bc88e015c3348e51ec54e52c3b90c	4951802940
\\x5076f091d0b2840d55b1275138215d7714e4ae629c807748331a1360782f5c57	4951802940
\.


--
-- Name: audiences audiences_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.audiences
    ADD CONSTRAINT audiences_pkey PRIMARY KEY (audience);


--
-- Name: data_keys data_keys_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.data_keys
    ADD CONSTRAINT data_keys_pkey PRIMARY KEY (seal_key_id);


--
-- Name: migrations migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);


--
-- Name: revocations revocations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.revocations
    ADD CONSTRAINT revocations_pkey PRIMARY KEY (id);


--
-- Name: signing_keys signing_keys_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.signing_keys
    ADD CONSTRAINT signing_keys_pkey PRIMARY KEY (kid);


--
-- Name: used_jwts used_jwts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.used_jwts
    ADD CONSTRAINT used_jwts_pkey PRIMARY KEY (digest);


--
-- Name: revocations_by_expiry; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX revocations_by_expiry ON public.revocations USING btree (expires_at) WHERE (expires_at IS NOT NULL);


--
-- Name: revocations_kept; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX revocations_kept ON public.revocations USING btree (kind, scope, name) WHERE (expires_at IS NULL);


--
-- Name: used_jwts_by_expiry; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX used_jwts_by_expiry ON public.used_jwts USING btree (expires_at);


--
-- PostgreSQL database dump complete
--

\unrestrict kc8MRrtfPHQsAVVIERo6nGh4azRcaepjpeAlCflIQ5l7wMUOeA8uV94fEkQWJvt

