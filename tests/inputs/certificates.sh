# Certificates as people make them with openssl. Each NAME gets NAME.crt and NAME.key in the current folder.
set -eu
ec='-newkey ec -pkeyopt ec_paramgen_curve:P-256'
here='subjectAltName=DNS:localhost,IP:127.0.0.1'
ca='basicConstraints=critical,CA:TRUE'
printf '[req]\ndistinguished_name=name\n[name]\n' >empty.cnf

# NAME KEY-FLAGS COMMON-NAME ISSUER EXTENSIONS [SIGNING-FLAGS]
issue() {
  openssl req -config empty.cnf -new -nodes $2 -subj "/CN=$3" -keyout "$1.key" -out "$1.csr"
  if [ "$4" = self ]; then by="-key $1.key"; else by="-CA $4.crt -CAkey $4.key"; fi
  if [ -n "$5" ]; then
    printf '%s\n' $5 >"$1.ext"
    openssl x509 -req -in "$1.csr" $by -extfile "$1.ext" ${6:-} -out "$1.crt"
  else
    # Since OpenSSL 3.2, version 1 has to be asked for.
    openssl req -config empty.cnf -x509v1 -in "$1.csr" $by -out "$1.crt" || openssl x509 -req -in "$1.csr" $by -out "$1.crt"
    openssl x509 -in "$1.crt" -text | grep -q 'Version: 1'
  fi
}

openssl req -x509 -nodes $ec -subj /CN=localhost -keyout plain.key -out plain.crt
openssl req -x509 -nodes $ec -subj /CN=other.test -keyout plain-other.key -out plain-other.crt
openssl req -x509 -nodes $ec -subj /CN=own -addext "$here" -keyout own.key -out own.crt
openssl req -x509 -nodes $ec -subj /CN=own -addext "$here" -keyout twin.key -out twin.crt
openssl req -x509 -nodes $ec -subj /CN=localhost -addext subjectAltName=DNS:other.test -keyout san.key -out san.crt

issue ca "$ec" ca self "$ca"
issue leaf "$ec" leaf ca "$here"
issue sibling "$ec" sibling ca "$here"
issue below-leaf "$ec" below-leaf leaf "$here"
issue unmarked "$ec" unmarked self "$here"
issue below-unmarked "$ec" below-unmarked unmarked "$here"
issue no-signer "$ec" no-signer self "$ca keyUsage=digitalSignature"
issue below-no-signer "$ec" below-no-signer no-signer "$here"
issue marked "$ec" marked ca "$here $ca"
issue policy "$ec" policy ca "$here certificatePolicies=critical,1.2.3.4"
issue critical "$ec" critical ca "$here 1.2.3.4=critical,ASN1:NULL"
issue client "$ec" client ca "$here extendedKeyUsage=clientAuth"
issue server "$ec" server ca "$here extendedKeyUsage=serverAuth"
issue unnamed "$ec" localhost ca 'basicConstraints=CA:FALSE'
issue sha1 "$ec" sha1 ca "$here" -sha1
issue p521 '-newkey ec -pkeyopt ec_paramgen_curve:P-521' p521 ca "$here"
issue k256 '-newkey ec -pkeyopt ec_paramgen_curve:secp256k1' k256 ca "$here"
issue ed25519 '-newkey ed25519' ed25519 ca "$here"
issue rsa '-newkey rsa:2048' rsa ca "$here"
issue small '-newkey rsa:1024' small ca "$here"
issue small-ca '-newkey rsa:1024' small-ca self "$ca"
issue below-small "$ec" below-small small-ca "$here"
issue middle "$ec" middle ca "$ca"
issue deep "$ec" deep middle "$here"
issue bound "$ec" bound ca "$ca nameConstraints=critical,permitted;DNS:other.test"
issue unbound "$ec" unbound bound "$here $ca"
issue v1-ca "$ec" v1-ca self ''
issue below-v1 "$ec" below-v1 v1-ca "$here"
issue v1 "$ec" localhost ca ''
issue false-ca "$ec" ca self "$ca"
issue false-v1 "$ec" localhost false-ca ''
issue false-marked "$ec" marked false-ca "$here $ca"

cat ca.crt middle.crt deep.crt >reversed.crt
cp deep.key reversed.key
cat bound.crt >>unbound.crt

openssl x509 -in ca.crt -addtrust serverAuth -out trusted.pem
openssl x509 -in ca.crt -addreject serverAuth -out rejected.pem
openssl x509 -in ca.crt -addtrust emailProtection -out for-mail.pem
openssl x509 -in ca.crt -text -out text.pem
openssl x509 -in leaf.crt -outform der -out leaf.der
openssl pkey -in leaf.key -outform der -out key.der
openssl crl2pkcs7 -nocrl -certfile leaf.crt -out leaf.p7b
openssl pkcs12 -export -in leaf.crt -inkey leaf.key -passout pass:x -out leaf.p12
openssl pkey -in rsa.key -traditional -out pkcs1.key
{ openssl ecparam -name prime256v1; openssl ec -in leaf.key; } >sec1.key
openssl pkey -in leaf.key -aes256 -passout pass:hunter2 -out encrypted.key
openssl ec -in leaf.key -aes256 -passout pass:hunter2 -out old-encrypted.key
