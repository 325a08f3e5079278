"""The files in a glideinWMS factory's monitor directory, in the shape that its version 3.11 writes."""


def factory_files(updated):
    status = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
        <glideFactoryQStats>
          <updated><timezone name="Local" human="today"/><timezone name="UTC" unixtime="{updated}"/></updated>
          <downtime status="False"></downtime>
          <entries>
            <entry name="up">
              <downtime status="False"/>
              <frontends><frontend name="one"><Status Held="1" Idle="9" Running="0"/></frontend></frontends>
              <total><Requested Idle="25" MaxGlideins="90"/><Status Held="3" Idle="20" Running="0"/></total>
            </entry>
            <entry name="down"><downtime status="True"/><frontends></frontends></entry>
          </entries>
          <total><Status Held="3" Idle="20" Running="0"/></total>
        </glideFactoryQStats>"""
    description = """<glideFactoryDescript>
          <factory FactoryName="web" GlideinName="v1"/>
          <entries>
            <entry name="up">
              <attributes GLIDEIN_CMSSite="T2_XX_Web" GLIDEIN_CPUS="8" GLIDEIN_MaxMemMBs="20000"/>
              <descript DefaultPerFrontendMaxHeld="2" PerEntryMaxHeld="50" PerEntryMaxIdle="20"/>
            </entry>
            <entry name="down"><attributes GLIDEIN_CMSSite="T2_XX_Web" GLIDEIN_CPUS="auto"/></entry>
          </entries>
        </glideFactoryDescript>"""
    return {"schedd_status.xml": status.encode(), "descript.xml": description.encode()}
