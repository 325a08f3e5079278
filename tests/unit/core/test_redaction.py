"""Secrets in any text. The tokens are made up, and are joined from pieces so that no scanner reports them."""

import base64
import json
import random
import re
import shlex

import pytest

from archiver.core.redaction import has_mark, named, redact, shapes

RANDOM = "q7Zx2Kp9Lm4Vb8Nc3Rt6Wy1Hd5Fg0Js7Ua2Ei9Oo"
MACAROON = base64.urlsafe_b64encode(b"001clocation Optional.empty\n0018identifier " + RANDOM.encode()).decode()
TOKENS = [
    *(prefix + RANDOM for prefix in ("ghp_", "gho_", "ghs_", "github_pat_11AB_", "glpat-", "glrt-", "dckr_pat_")),
    *(prefix + RANDOM for prefix in ("xoxb-12-34-", "xoxp-", "xapp-1-A-", "hf_", "sk-", "sk-proj-", "sk-ant-api03-")),
    *(prefix + RANDOM for prefix in ("sk_live_", "gsk_", "AIza", "ya29.", "GOCSPX-", "hvs.", "pypi-AgEI", "npm_")),
    *(prefix + RANDOM[:16].upper() for prefix in ("AKIA", "ASIA")),
    f"AKIA{RANDOM[:16].upper()} {RANDOM}",
    f"AGE-SECRET-KEY-1{RANDOM.upper()}",
    f"zteos64:{RANDOM}",
    f"eyJhbGciOiJI.eyJzdWIiOiIx.{RANDOM}",
    f"eyJhbGciOiJkaXI..{RANDOM}.{RANDOM}.{RANDOM}",
    MACAROON,
    f"-----BEGIN OPENSSH PRIVATE KEY-----\n{RANDOM}\n-----END OPENSSH PRIVATE KEY-----",
    f"-----BEGIN PGP PRIVATE KEY BLOCK-----\nVersion: a-b\n\n{RANDOM}\n-----END PGP PRIVATE KEY BLOCK-----",
    f"-----BEGIN' 'RSA' 'PRIVATE' 'KEY-----' 'DEK-Info:' '{RANDOM}' '-----END' 'RSA' 'PRIVATE' 'KEY-----",
]
# What stands between « and » is the secret.
SECRETS = r"""
curl -sSLu me:«abc» https://x.example
--login me:«abc» -v
wandb login «0a1b2c3d4e5f60718293a4b5c6d7e8f901234567»
--api-keys «0a1b2c3d4e5f60718293a4b5c6d7e8f901234567» --openai-key «Tr0ub4dor3»
lftp -u me,«abc» host
smbclient -U me%«abc» //host/share
unzip -P «abc» data.zip
7z x -p«abc» data.7z
openssl enc -d -k «abc» -in x
https://api.telegram.org/bot«123456789:AAq7Zx2Kp9Lm4Vb8Nc3Rt6Wy1Hd5Fg0Js7U»/sendMessage
--password «abc» -v
--password=«a» -v
-password «abc»
--PASSWORD «123456»
--password «-x1!» -v
--password=«=abc» -v
--password=«/abc/def» -v
--password=«$ecret» -v
--password «'a b'» -v
--password=«'it''s so'» -v
--password=«a' 'b» -v
--password=«a,b;c&d@e"f» -v
--password=«it's» -v
--password=«"a b"» -v
--password=«a\ b» -v
--password «'cut short»
'--password=«a b»' -v
'--password' '«a b»' -v
"--password=«a b»" -v
--passwd «abc» --passphrase «abc» --pass-phrase=«abc»
--db-password «abc» --db_pass=«abc» --dbPassword «abc» --password2 «abc»
--pass «hunter22» --pw «hunter22» --pwd=«hunter22»
-storepass «changeit» -passin «pass:abc»
-Ddb.password=«abc» -Dfs.s3a.secret.key=«abc»
+db.password=«abc» trainer.epochs=3
--api_key «abc» --api-key=«abc» --apikey «abc» --secret-key «abc» --access-key «abc» --private-key «abc»
--token «abc» --hf-token «abc» --authToken=«abc» --client-secret «abc» --jwt «abc»
--secret-string «abc» --token-value «abc»
--token «/q7Zx2Kp9Lm4Vb8Nc3Rt6Wy1Hd5/Fg0Js7Ua2»
--wandb-key «0a1b2c3d4e5f60718293a4b5c6d7e8f9» --key «123e4567-e89b-12d3-a456-426614174000»
--auth «me:hunter2» --credentials «me:hunter2»
env PGPASSWORD=«abc» MYSQL_PWD=«abc» AWS_SECRET_ACCESS_KEY=«a/b+c» GITHUB_TOKEN=«abc» MAPS_KEY=«hunter22» ./run
password = «abc»
password: «hunter22»
the password is «hunter22»
machine example.org login me password «hunter22»
aws configure set aws_secret_access_key «hunter22»
Server=db;Uid=me;Pwd=«hunter22»
-c 'mysql --password=«abc» -h db' -v
-c mysql' '--password' '«abc»' '-h' 'db -v
-c 'export TOKEN=«abc;» run' -v
-c 'run "--token=«a b»" -n 3' -v
-c "run --token «abc» -n 3" -v
can't log in with --password «'a b'» today
ERROR "cannot run x --password=«abc»" at line 5
-H 'Authorization: Basic «bWU6cHc=»' -v
-H Authorization:' 'Bearer' '«abc» -v
-H "Proxy-Authorization: token «abc»" -v
Authorization: «hunter22»
-H 'X-Api-Key: «abc»' -H 'PRIVATE-TOKEN: «abc»' -H X-Auth-Token:«abc» -v
-H 'Cookie: «a=1; session=abc»' -v
-H Cookie:' '«a=1;' 'b=abc» -v
--cookie «sid=abc» -v
sent Bearer «hunter22» twice
curl -u me:«abc» -v
-ume:«abc» --user me@example.org:«a:b» --proxy-user=me:«123» -v
-u 'me:«a b»' -v
sshpass -p «abc» ssh -p 22 host
mysql -h db -p«abc» runs
-u root -p«hunter22» runs
docker login -u me -p «abc» registry
redis-cli -h db -a «abc» ping
{"user": "me", "password": "«a b\"c»", "n": 1}
{"api_key":"«abc»","n":1}
{"password": «1234», "n": 1}
{"headers": {"Authorization": "«Basic abc»"}}
{"config": "{\"secret\": \"«a b»\", \"n\": 1}"}
{'password': '«a b»', 'n': 1}
--config {"password":' '"«a' 'b»"} -v
["run", "--token", "«abc»", "-v"]
{"command": "run --token=«abc»", "n": 1}
<password>«a b»</password>
postgres://me:«ab/c»@db.example/x
postgres://me:«p@ss/word»@db/x
mongodb://me:«a#b?c»@db.example:27017/x
amqp://me:«1234»@db/x
amqp://me:«12,34»@db/x
ftp://me:«a' 'b"c»@host/x
git+https://me:«abc»@example.org/repo.git@main
https://«abc»@example.org/repo
http://me:«a»@one.example/x,http://you:«b»@two.example/y
me:«abc»@tcp(db:3306)/x
jdbc:mysql://db/x?user=me&password=«abc»&ssl=1
https://example.org/f?X-Amz-Credential=«a%2Fb»&X-Amz-Expires=60&X-Amz-Signature=«abc»&X-Amz-Security-Token=«abc»
https://example.org/f?sv=2020&sig=«a%2Bb», https://example.org/g?key=«abc»,https://example.org/h
root://example.org//f?authz=«Bearer%20abc»&xrd.wantprot=ztn
(https://example.org/f?access_token=«abc»)
https://hooks.slack.com/services/«T0000/B0000/q7Zx2Kp9Lm4Vb8Nc»
<10.0.0.1:9618?sock=a>#«1700000000#7#[Integrity="YES";]0123456789abcdef»
""".strip().splitlines()
HARMLESS = r"""
python -u train.py:main
--split-token SEP --sort-keys name,date -k 5
--placeholder_token sks --delimiter-token SEP
ap1.example.org#123.0#1700000000
token@secret.example.org#1.0#1700000000
slot1_2@glidein_123_456@wn-pass.example.org
--max-tokens 4096 --max_new_tokens=512 --tokens 5 --num-token 5 --max-token=5
--tokenizer bert-base --tokenizer=gpt2 --tokenize words --token-limit 5
--eos-token </s> --pad_token=[PAD] --maskToken <mask>
--token-file x --password-file /etc/pw --secret-name db --api-key-env OPENAI --password-stdin
--token /tmp/bt_u1000 --private-key ~/.ssh/id_rsa --credentials creds.json --key server.pem
--key-column id --key name --key Run2024A --sort-key event_number --keys a,b --keyword higgs --monkey banana12
--public-key q7Zx2Kp9Lm4Vb8Nc3Rt6
--pass 2 --pass pass4 --pass reco_pass2 --bypass cache12 --high-pass 0.5 --passes 3
--sig 0.05 --sig ttH_M125 --signal ggH125 --sigma=2 --signature sig_2024.txt --design=a
--signature 4d875db20b8ea93a9c2a9a6fb63773500a8bf3f4 -authz READ
--auth kerberos --auth-method=token --author Smith2020 --session-id 12
--use_auth_token True --no-password input.dat --ask-password run
--password --verbose --token -v
--token $TOKEN --password=$(PW) --secret ${SECRET} --token=$$(Token)
PWD=/home/alice/run1 OLDPWD=/tmp BEARER_TOKEN_FILE=/tmp/bt TOKENIZERS_PARALLELISM=false SORT_KEY=run_number
docker run -u 1000:1000 -p 8080:80 --user $UID:$GID image
python -u train.py -p 5 -u https://example.org/x -a b
rsync -u host:/data -u alice -p physics
ssh -p 2222 host mkdir -p out
Failed to read token: No such file or directory
the token has expired; get a new token from https://issuer.example.org
Bearer token is missing, and bearer tokens are required
token: /var/lib/condor/oauth_credentials/alice/scitokens.use (errno=2)
invalid password: authentication failed for user alice
Authorization: failed. Password expired 2024-01-01T00:00:00Z
AUTHENTICATE:1004:Failed to authenticate using TOKEN|SCITOKENS:2:Failed to verify token
Job credentials are not available; secret not found
(TARGET.HasToken == true) && (TARGET.AuthMethod =?= "token") && (Token =!= undefined) && (Key == 5)
strcat("--password=[redacted]",Owner," --token=[redacted] -v")
/home/alice/secret-project/tokens/password_study.txt
/store/mc/RunIISummer20/key4hep/sk-learn-experiment-number-12.root
task-0123456789abcdefghijklmn hf_jets_analysis_2024 ASIAN_POPULATION_STUDY hvs.analysis_output_final_version_12
https://example.org/data?dataset=a&version=2&page_size=10
https://example.org:8443/users/alice@example.org
root://example.org:1094//store/alice@example.org/f
http://[::1]:8080/a@b file://C:/Users/a@b
{"url":"http://example.org:80","mail":"alice@example.org"}
ssh://git@example.org/repo docker://python:3.11-slim@sha256:ab12
{"token": null, "key": "name", "max_tokens": 5, "columns": ["password", "name"]}
-----BEGIN PUBLIC KEY----- q7Zx2Kp9Lm4Vb8Nc3Rt6 -----END PUBLIC KEY-----
<10.0.0.1:9618?addrs=10.0.0.1-9618&alias=wn.example.org&noUDP&sock=startd_1_a>#1700000000#7#...
""".strip().splitlines()


def given_and_cleaned(marked):
    pieces = marked.replace("»", "«").split("«")
    return "".join(pieces), "[redacted]".join(pieces[::2])


@pytest.mark.parametrize("marked", SECRETS)
def test_only_the_secret_goes(marked):
    given, cleaned = given_and_cleaned(marked)
    assert redact(given) == redact(cleaned) == cleaned


@pytest.mark.parametrize("token", TOKENS, ids=lambda token: token[:16])
@pytest.mark.parametrize("text", ["{}", "run {} now", "--x={},b", "a%20{}"])
def test_a_token_is_known_by_its_shape(text, token):
    assert redact(text.format(token)) == text.format("[redacted]")


@pytest.mark.parametrize("mark", [*shapes.TOKEN_MARKS, *shapes.LOGIN_MARKS, *named.NAME_MARKS, *named.OPTION_MARKS])
def test_a_mark_is_found_in_any_letter_case_and_only_whole(mark):
    assert has_mark(f"~{mark}~")
    assert has_mark(mark.upper())
    assert not has_mark("~".join(mark))


@pytest.mark.parametrize("letter", ["é", "\ud800"], ids=["accent", "surrogate"])
def test_text_beyond_ascii_is_searched_too(letter):
    assert redact(f"{letter} --password {RANDOM}") == f"{letter} --password [redacted]"


@pytest.mark.parametrize("text", HARMLESS)
def test_ordinary_text_stays(text):
    assert redact(text) == text


def as_submit_stores(*arguments):
    """`condor_submit` quotes each run of blanks and quotes. An integration test checks that it does."""
    return " ".join(re.sub(r"[ \t']+", lambda run: "'" + run[0].replace("'", "''") + "'", each) for each in arguments)


def wholly_quoted(*arguments):
    return " ".join("'" + each.replace("'", "''") + "'" for each in arguments)


def in_a_shell(*arguments):
    return as_submit_stores("-c", shlex.join(arguments))


@pytest.mark.parametrize("join", [as_submit_stores, wholly_quoted, in_a_shell, lambda *each: shlex.join(each)])
def test_no_character_in_a_password_lets_a_part_of_it_through(join):
    chance = random.Random(1)
    for _ in range(1000):
        password = "".join(chance.choices(" '\"\\,;&@:/=#$()[]{}<>|!?*%жжжж", k=chance.randint(1, 10))) + "ж"
        before = chance.choice(["-v", "a b", "it's", '"x"'])
        secret = chance.choice([["--password", password], [f"--password={password}"], ["-u", f"me:ж{password}"]])
        given = join(before, *secret, "--last")
        assert "ж" not in redact(given), given
        # A quote that starts a password and never closes may be that of a text which was cut short.
        assert "--last" in redact(given) or join is in_a_shell or password[0] == '"', given


def test_json_stays_json():
    chance = random.Random(2)
    for _ in range(500):
        password = "ж" + "".join(chance.choices(" '\"\\,;:}ж", k=8))
        given = json.dumps({"password": password, "n": 1}, ensure_ascii=False)
        assert json.loads(redact(given)) == {"password": "[redacted]", "n": 1}


def test_redacting_twice_changes_nothing_more():
    chance = random.Random(3)
    pieces = [piece for line in (*SECRETS, *HARMLESS) for piece in re.findall(r"[\w-]+|.", given_and_cleaned(line)[0])]
    for _ in range(3000):
        starts = chance.choices(range(len(pieces)), k=6)
        once = redact("".join(piece for start in starts for piece in pieces[start : start + 6]))
        assert redact(once) == once != "[redacted]"


@pytest.mark.parametrize(
    "unit",
    [
        "key=",
        "?token=a&",
        '" token=a\\b',
        '"key":"',
        "<token>",
        "://a:",
        "://a:1,",
        "eyJ",
        "mysql ",
        "-u a",
        "cookie:a=",
    ],
)
def test_a_long_hostile_text_is_read_to_its_end(unit):
    """A search that started again at each unit would take a billion steps or more."""
    assert "abc" not in redact(unit * (200_000 // len(unit)) + " @ \n --password=abc")
